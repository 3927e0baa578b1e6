"""Kernels: frozen values that describe themselves to the native code as programs of terms."""
