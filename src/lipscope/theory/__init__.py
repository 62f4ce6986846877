"""Random ReLU networks: ensembles, closed forms and predictions."""
