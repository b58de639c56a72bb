"""Samples that stay in Dask, and are read one chunk of rows at a time."""
