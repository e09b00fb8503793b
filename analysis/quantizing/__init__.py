"""The search for the layers that a quantised model must keep in more bits."""
