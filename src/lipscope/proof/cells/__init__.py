"""What can be proven about the cells of a Lipschitz tree, a batch at a time."""
