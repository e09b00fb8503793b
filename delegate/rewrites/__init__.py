"""Rewrites of a model that keep its results. They know no target; `analysis.fixing` chooses among them."""
