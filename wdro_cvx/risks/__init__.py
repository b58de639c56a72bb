"""Risk measures: what a distribution of losses is summed up by."""
