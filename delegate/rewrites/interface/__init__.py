"""Rewrites that change what the application passes or receives, and what it must then do itself."""
