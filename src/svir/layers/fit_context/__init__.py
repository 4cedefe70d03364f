"""The layer that keeps a long conversation within the model's window."""
