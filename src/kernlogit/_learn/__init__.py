"""Learning a kernel for a raw table."""
