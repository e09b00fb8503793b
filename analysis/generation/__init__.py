"""Runs of several steps, in which outputs come back as inputs, as a language model's cache does."""
