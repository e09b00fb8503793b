"""The registry of seeded patterns. Each names the rewrites that it is there to exercise."""

PATTERNS = {}


def exercises(rewrites):
    def register(function):
        PATTERNS[function.__name__] = function, rewrites.split()
        return function

    return register
