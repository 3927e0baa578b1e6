"""Benchmarks against NumPy and scikit-learn. Run them with `make bench`."""
