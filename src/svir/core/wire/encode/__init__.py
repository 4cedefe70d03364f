"""Turning a request into the body that a vendor is sent."""
