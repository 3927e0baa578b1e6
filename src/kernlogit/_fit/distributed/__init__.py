"""Training data and passes on Dask's workers."""
