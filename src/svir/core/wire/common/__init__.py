"""What more than one direction needs."""
