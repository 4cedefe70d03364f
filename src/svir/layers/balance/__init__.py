"""Spreading calls over services that can each answer them."""
