"""Minimisers of a problem: the Newton method, and the bridge to SciPy's own methods."""
