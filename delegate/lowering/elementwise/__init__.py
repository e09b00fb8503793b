"""Operators in which each result follows from the elements at its own place."""
