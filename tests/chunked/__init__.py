"""Samples in Dask."""
