"""Guard and Mask, which keep sensitive values from leaving, and the detectors that find them."""
