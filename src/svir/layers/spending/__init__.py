"""What calls cost, and limits on it."""
