"""Asking the real tools, and holding a prediction to their answers."""
