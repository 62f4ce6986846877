"""The trusted bounds on how far a layer, or a stack of layers, stretches and shrinks distances."""
