"""The graph: linear maps, activations, domains and norms."""
