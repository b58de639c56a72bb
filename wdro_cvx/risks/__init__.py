"""Risk measures: each maps a distribution of losses to one number."""
