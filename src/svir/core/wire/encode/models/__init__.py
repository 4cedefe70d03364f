"""What each model takes: the columns, the table, and what a vendor's 400 adds to them."""
