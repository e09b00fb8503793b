"""Models that have what the report's page must show."""

import numpy as np

from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.parsers import options
from tfemu.parsers.model import Signature


def best_position():
    """Five pairs of QUANTIZE and DEQUANTIZE, then at 11 an ARG_MAX over an axis that Ethos-U refuses."""
    b, shape = ModelBuilder(), [1, 8, 2]
    x = b.input(shape, np.float32)
    for _ in range(5):
        x = apply(b, "DEQUANTIZE", [apply(b, "QUANTIZE", [x], shape, np.int8, scale=0.5)], shape)
    scores, best = b.tensor(shape, np.int8, 0.25, -3, name="heat"), b.tensor([1, 2], np.int32, name="best")
    b.op("QUANTIZE", [x], [scores])
    b.op("ARG_MAX", [scores, b.constant(np.int32(1), name="axis")], [best], options.ArgMaxOptions(2))
    return b.build([best])


def chain():
    """300 operators, of which every twentieth is a custom one of its own kind."""
    b = ModelBuilder()
    x = b.input([2], np.float32)
    for index in range(300):
        x = apply(b, "NEG" if index % 20 else f"Custom{index // 20}", [x], [2])
    return b.build([x])


def loop():
    condition, body, main = ModelBuilder(), ModelBuilder(), ModelBuilder()
    more = apply(
        condition, "LESS", [condition.input([1], np.int32), condition.constant(np.int32([3]))], [1], np.bool_
    )
    operands = [body.input([1], np.int32), body.constant(np.int32([1]))]
    total = apply(body, "ADD", operands, [1], np.int32, chosen=options.AddOptions())
    start = main.input([1], np.int32)
    end = apply(main, "WHILE", [start], [1], np.int32, chosen=options.WhileOptions(1, 2))
    callees = condition.subgraph([more], "more"), body.subgraph([total], "step")
    return main.build([end], *callees, signatures=[Signature("count", 0, {"start": start}, {"end": end})])


def transformer():
    """Forty equal blocks of three operators. XNNPACK refuses the second of each."""
    b = ModelBuilder()
    x = b.input([1, 4], np.float32)
    for block in range(40):
        for code in ("NEG", "SIGN", "ABS"):
            x = apply(b, code, [x], [1, 4], name=f"app.Net/app.Block_{block}/app.Mlp_mlp;")
    return b.build([x])
