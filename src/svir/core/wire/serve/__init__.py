"""Reading a caller's request, and writing the reply to it."""
