"""Choosing C and the kernel by held-out log-loss."""
