"""The layer that answers equal calls once."""
