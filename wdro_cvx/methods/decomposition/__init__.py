"""Two-stage losses, by generating their outcomes and pieces (Zeng and Zhao 2013)."""
