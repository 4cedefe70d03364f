"""How a body is cut into events."""
