"""Control flow, detection, signals, strings and the rest."""
