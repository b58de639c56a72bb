"""A cvxpy loss as numbers: its graph, with values, gradients and ranges."""
