"""Quasi-Newton steps on the closed form of a link's risk, with no conic solver."""
