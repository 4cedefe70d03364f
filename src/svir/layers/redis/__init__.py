"""Limits that a fleet shares, in Redis or Valkey."""
