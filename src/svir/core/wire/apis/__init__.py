"""One folder for each wire API, independent of the others, and the registry of them."""
