"""An interior-point method for programs whose matrix is mostly one dense block of samples.

The maintained solvers factorise such a block entry by entry, or take no second-order cones. Here
it goes to BLAS. Like theirs, its answers are only claims; where it fails, Clarabel takes over.
"""
