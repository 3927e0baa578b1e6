"""Kernel matrices as operators: evaluated in blocks, stored as far as memory allows."""
