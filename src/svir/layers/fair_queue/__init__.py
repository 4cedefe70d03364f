"""Sharing a fixed number of slots between keys, by the tokens that each has used."""
