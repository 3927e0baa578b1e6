"""Kernel matrices: formulas, blocks, operators and factors."""
