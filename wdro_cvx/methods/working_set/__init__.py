"""The working set: a reformulation's cones go to the solver, and its rows stay in numpy."""
