"""Spending and entries in a file that the workers of one machine share."""
