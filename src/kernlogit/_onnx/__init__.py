"""Predictors as ONNX graphs."""
