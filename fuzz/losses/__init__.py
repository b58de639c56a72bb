"""Random losses, one module a family, each with the inner supremum that the referee needs."""
