"""Reading a vendor's errors."""
