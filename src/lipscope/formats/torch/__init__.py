"""PyTorch models, as graphs of ATen operators: live modules, and archives saved by `torch.export`."""
