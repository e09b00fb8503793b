"""Operators that move, cut or look up data."""
