"""A call, from when it is made until its stream has ended."""
