"""The HTTP libraries, each made to keep one interface."""
