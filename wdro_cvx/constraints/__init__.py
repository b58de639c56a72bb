"""Vectors of risks, constraints for every draw and chance constraints, solved through the methods.

Each is a *limit*, risk ≤ bound. Like limits form a *block*, which gives the master problem only
the rows that have been violated, and checks all of them at each decision.
"""
