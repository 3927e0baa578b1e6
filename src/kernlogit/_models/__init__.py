"""Fitted models: prediction, saving, and the posterior."""
