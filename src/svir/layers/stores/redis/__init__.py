"""Rate limits, spending and entries that a fleet shares, in Redis or Valkey."""
