"""A function for each route. Each takes the `Exchange`, and replies or raises."""
