"""Limits on requests and tokens, and the stores that count them."""
