"""Activations, each with rigorous slope ranges on an interval."""
