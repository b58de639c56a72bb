"""Inner maxima on a discrete support."""
