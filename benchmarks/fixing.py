"""How `tfemu fix` scales: `python -m benchmarks.fixing [OPERATORS ...]`.

The model is a chain of int8 convolutions and channel shuffles, so the GPU refuses three operators in four.
Each figure is the time of `tfemu.fix`, with its checks, on a model that is already in memory.
"""

import argparse
import time

import numpy as np

import tfemu
from tests.analysis.fixing.models import shuffling, stored

OPERATORS_IN_A_BLOCK = 4


def measure(operators: int) -> tuple[float, float]:
    content = stored(shuffling(operators // OPERATORS_IN_A_BLOCK, np.int8))
    wall, cpu = time.perf_counter(), time.process_time()
    result = tfemu.fix(content, "gpu")
    assert result.passed and result.after.operators.fraction == 1
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000, 10_000], metavar="OPERATORS")
    sizes = parser.parse_args().sizes
    measure(OPERATORS_IN_A_BLOCK)  # The first call imports the rewrites and starts LiteRT.
    for operators in sizes:
        wall, cpu = measure(operators)
        print(f"{operators:6,} operators {wall:7.2f} s {cpu:7.2f} s of CPU")


if __name__ == "__main__":
    main()
