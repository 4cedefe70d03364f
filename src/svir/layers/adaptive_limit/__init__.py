"""Keeping under a limit that only the vendor knows."""
