"""Plumbing that is not about models: time, cancellation, threads, forks, settings, tracebacks."""
