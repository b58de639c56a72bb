"""The parts that the families' finite programs share."""
