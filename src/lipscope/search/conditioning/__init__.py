"""Untrusted searches for the pairs and the trees behind a condition number."""
