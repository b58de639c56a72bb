"""A risk whose samples are in chunks, and the few weighted rows that stand for them."""
