"""Condition numbers: the upper and lower Lipschitz constants together, and injectivity."""
