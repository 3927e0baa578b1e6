"""Choosing and moving a few centers."""
