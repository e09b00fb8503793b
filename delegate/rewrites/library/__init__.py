"""The rewrites, one family to a module. `catalog` lists the modules."""
