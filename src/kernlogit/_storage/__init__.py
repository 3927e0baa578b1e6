"""Saved files and pickles, of every format version."""
