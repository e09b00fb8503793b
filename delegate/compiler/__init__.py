"""From a model to a `Module`, with no data, memory or callbacks."""
