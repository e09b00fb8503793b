"""What rewrites are written with: an editable graph, a builder, and what is known of each tensor."""
