"""Robust radii: how far an input can move before its class changes."""
