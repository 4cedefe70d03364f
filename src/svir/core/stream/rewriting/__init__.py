"""Replacing matches in an answer while it streams. `rewrite_answer` is the public entry."""
