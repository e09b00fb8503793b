"""Operators that combine elements along axes or within windows."""
