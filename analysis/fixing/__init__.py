"""`tfemu fix`: the search for rewrites that pay, the proof that they change nothing, and the result."""
