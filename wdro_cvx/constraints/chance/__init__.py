"""Chance constraints: sup P(margin ≥ 0) ≤ α over the ball, where a margin is a maximum of pieces.

Convex restrictions give decisions, whose feasibility the event's own oracle proves. Relaxations,
the last of them with one binary for each sample that may be given up, give the lower bound.
"""
