"""Decides what a caller's body may pass on to a vendor.

Teams share the company's key, so a body must not reach another team's files, or spend what the
layers cannot see. `known.py` lists every field that passes, and `screening.py` applies the list.
"""

from svir.server.policy.screening import Policy, Screening

__all__ = ["Policy", "Screening"]
