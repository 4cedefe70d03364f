"""The client, its blocking twin, and what they do beyond one call."""
