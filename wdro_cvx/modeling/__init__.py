"""Worst-case risks as cvxpy expressions, and their certificates."""
