"""The search over C and the kernel's width."""
