"""Kernel matrices: everything between rows and a native loop."""
