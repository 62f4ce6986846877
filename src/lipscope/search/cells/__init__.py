"""Bounding and splitting the cells of a Lipschitz tree."""
