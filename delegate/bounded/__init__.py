"""Tensors whose sizes depend on data, each held as a value of a fixed capacity and its true sizes."""
