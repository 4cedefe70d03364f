"""The stream that a call returns, and the channel behind it."""
