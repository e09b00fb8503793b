"""Write docs/operators.md from the lowerings and the backends: `python -m scripts.generate_operators`."""

import textwrap
from pathlib import Path

from tests.operators.litert_coverage import beyond_litert
from tfemu.analysis.coverage.operators import coverage
from tfemu.analysis.coverage.samples import PLAIN_TYPES

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_TEXT = """\
<!-- Written by scripts/generate_operators.py. Edit that, not this page. -->
# Operators

tfemu runs {builtins} of TFLite's builtin operators and {customs} custom ones on its own kernels.
`tfemu ops` prints the table below, or the rows that you name:

```console
$ tfemu ops conv_2d lstm
$ tfemu ops softmax --json
```

The table comes from lowering a small sample of each operator in each type, and asking the backends which
layers they take. Other shapes or options can give another answer; `tfemu report` gives it for your model.

- A type is that of the operator's data. Indices, sizes and conditions keep their own types.
  `all` is {plain}.
- A pair such as `float32/int8` is the data's type and then the weights'. That pair is dynamic-range
  quantisation. Plain `int16` has int8 weights.
- A column names the backends that get the operator's layers in the default order. `numpy` can run every one
  of them. A `folded` operator becomes a constant when the model is prepared.
- The samples of READ_VARIABLE and ASSIGN_VARIABLE take their handle as an input. With one from VAR_HANDLE,
  as in real models, both run on `jit`.
- In a type that is not listed, a valid operator falls back to LiteRT.

In the JSON, each of `operators` has `op`, `custom` and `types`, which maps a type to its backends.
`fallback` lists the builtins that have no lowering.

## By type and backend

{table}

## Beyond LiteRT

A test runs every sample on LiteRT 2.4 too, and holds tfemu to its result. In the types below, LiteRT has no
kernel, or crashes. A model that uses one runs in tfemu, but a device needs another runtime or a custom
operator for it.

| Operator | Types that LiteRT does not run |
| --- | --- |
{beyond}

## Left to LiteRT

These builtins have no lowering. They run only if LiteRT has a kernel for them, and so do custom operators
that are neither above nor registered from Python. To add one, see
[Adding an operator](adding-an-operator.md).

{fallback}
"""


def page() -> str:
    found = coverage()
    headings, rows = found.table()
    customs = sum(row["custom"] for row in found.to_dict()["operators"])
    return _TEXT.format(
        builtins=len(rows) - customs,
        customs=customs,
        plain=textwrap.fill(", ".join(PLAIN_TYPES), 100, subsequent_indent="  "),
        table="\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows]),
        beyond="\n".join(f"| {name} | {', '.join(kinds)} |" for name, kinds in beyond_litert().items()),
        fallback=textwrap.fill(", ".join(found.fallback) + ".", 110),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
