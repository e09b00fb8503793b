"""What an application must do round a model whose interface has changed.

Each duty can be carried out, for the proof, and written as Python, for the user. A model's text
reaches that code only through `repr`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tfemu.delegate.rewrites.core.wires import Wire
from tfemu.parsers.model import Array, Model

Arrays: TypeAlias = dict[str, Array]
STATE_SUFFIX = ".state.npz"


@dataclass
class Application:
    """What the application holds between runs."""

    run_tail: Callable[["RunTail", Arrays], Arrays]
    state: Arrays = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Duty:
    signature: str

    def before(self, inputs: Arrays, application: Application) -> None:
        """Change the inputs before the model runs."""

    def after(self, inputs: Arrays, outputs: Arrays, application: Application) -> None:
        """Change the outputs afterwards."""

    def code_before(self) -> list[str]:
        return []

    def code_after(self) -> list[str]:
        return []


@dataclass(frozen=True, eq=False)
class QuantizeInput(Duty):
    name: str
    scale: float
    zero_point: int
    dtype: str

    def before(self, inputs: Arrays, application: Application) -> None:
        steps = (np.float32(inputs[self.name]) / np.float32(self.scale)).astype(np.float64)
        codes = np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point
        inputs[self.name] = np.clip(codes, *self._limits).astype(self.dtype)

    def code_before(self) -> list[str]:
        low, high = self._limits
        return [
            f"steps = (np.float32(inputs[{self.name!r}]) / np.float32({self.scale!r})).astype(np.float64)",
            f"codes = np.trunc(steps + np.copysign(0.5, steps)){_plus(self.zero_point)}",
            f"inputs[{self.name!r}] = np.clip(codes, {low}, {high}).astype(np.{self.dtype})",
        ]

    @property
    def _limits(self) -> tuple[int, int]:
        limits = np.iinfo(np.dtype(self.dtype))
        return int(limits.min), int(limits.max)


@dataclass(frozen=True, eq=False)
class DequantizeOutput(Duty):
    name: str
    scale: float
    zero_point: int

    def after(self, inputs: Arrays, outputs: Arrays, application: Application) -> None:
        outputs[self.name] = ((outputs[self.name] - np.float64(self.zero_point)) * self.scale).astype(
            np.float32
        )

    def code_after(self) -> list[str]:
        output = f"outputs[{self.name!r}]"
        real = f"({output}.astype(np.float64){_plus(-self.zero_point)}) * {self.scale!r}"
        return [f"{output} = ({real}).astype(np.float32)"]


@dataclass(frozen=True, eq=False)
class CarryState(Duty):
    variable: str
    initial: Array
    input: str | None
    output: str | None

    def before(self, inputs: Arrays, application: Application) -> None:
        if self.input:
            inputs[self.input] = application.state.get(self.variable, self.initial)

    def after(self, inputs: Arrays, outputs: Arrays, application: Application) -> None:
        if self.output:
            application.state[self.variable] = outputs.pop(self.output)

    def code_before(self) -> list[str]:
        return [f"inputs[{self.input!r}] = state[{self.variable!r}]"] if self.input else []

    def code_after(self) -> list[str]:
        return [f"state[{self.variable!r}] = outputs.pop({self.output!r})"] if self.output else []

    @property
    def starts_uniform(self) -> bool:
        return len(np.unique(self.initial)) == 1 and bool(np.isfinite(self.initial).all())


@dataclass(frozen=True, eq=False)
class RunTail(Duty):
    tail: Model
    number: int
    """Which of the model's tails this is, from 1."""
    from_inputs: tuple[str, ...]
    from_outputs: tuple[str, ...]
    only_for_tail: tuple[str, ...]

    @property
    def name(self) -> str:
        return "tail" if self.number == 1 else f"tail{self.number}"

    @property
    def suffix(self) -> str:
        return f".{self.name}.tflite"

    def after(self, inputs: Arrays, outputs: Arrays, application: Application) -> None:
        given = {name: inputs[name] for name in self.from_inputs}
        given |= {
            name: outputs.pop(name) if name in self.only_for_tail else outputs[name]
            for name in self.from_outputs
        }
        outputs.update(application.run_tail(self, given))

    def code_after(self) -> list[str]:
        given = [f"{name!r}: inputs[{name!r}]" for name in self.from_inputs]
        for name in self.from_outputs:
            given.append(
                f"{name!r}: outputs.pop({name!r})"
                if name in self.only_for_tail
                else f"{name!r}: outputs[{name!r}]"
            )
        return [
            "given = {",
            *(f"    {each}," for each in given),
            "}",
            f"outputs.update({self.name}.get_signature_runner()(**given))",
        ]


def perform(
    duties: Sequence[Duty], application: Application, call: Callable[[Arrays], Arrays], inputs: Arrays
) -> Arrays:
    """Run a model as the application would. Each duty lies inside those that came before it."""
    if not duties:
        return call(inputs)
    changed = dict(inputs)
    duties[0].before(changed, application)
    outputs = perform(duties[1:], application, call, changed)
    duties[0].after(inputs, outputs, application)
    return outputs


def beside(model: Path, suffix: str) -> Path:
    """Return the path of a file that goes with the model."""
    return model.with_name(model.stem + suffix)


def application_code(duties: Sequence[Duty], path: Path) -> str:
    """Return Python that gives the fixed model, saved at this path, the old one's interface."""
    lines = ["import numpy as np", "from ai_edge_litert.interpreter import Interpreter", ""]
    lines.append(f"model = Interpreter({str(path)!r})")
    lines += (
        f"{each.name} = Interpreter({str(beside(path, each.suffix))!r})"
        for each in duties
        if isinstance(each, RunTail)
    )
    variables = {each.variable: each for each in duties if isinstance(each, CarryState)}
    if variables:
        lines += [
            "state = {",
            *(f"    {name!r}: {_initial(each, path)}," for name, each in variables.items()),
            "}",
        ]
    keys = list(dict.fromkeys(each.signature for each in duties))
    lines += ["", "", f"def run(given_inputs, signature={keys[0]!r}):", "    inputs = dict(given_inputs)"]
    lines += _for_each_signature(
        {
            key: [line for each in duties if each.signature == key for line in each.code_before()]
            for key in keys
        }
    )
    lines.append("    outputs = model.get_signature_runner(signature)(**inputs)")
    lines += (
        ["    inputs = given_inputs"]
        if any(isinstance(each, RunTail) and each.from_inputs for each in duties)
        else []
    )
    lines += _for_each_signature(
        {
            key: [line for each in reversed(duties) if each.signature == key for line in each.code_after()]
            for key in keys
        }
    )
    return "\n".join([*lines, "    return outputs", ""])


def _for_each_signature(code: dict[str, list[str]]) -> list[str]:
    return [
        line
        for key, lines in code.items()
        if lines
        for line in (f"    if signature == {key!r}:", *(f"        {each}" for each in lines))
    ]


def _plus(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""


def _initial(duty: CarryState, path: Path) -> str:
    if duty.starts_uniform:
        return f"np.full({duty.initial.shape}, {duty.initial.flat[0].item()!r}, {duty.initial.dtype.name!r})"
    return f"np.load({str(beside(path, STATE_SUFFIX))!r})[{duty.variable!r}]"


def describe(wire: Wire) -> str:
    return f"{wire.tensor.type_name}{[int(size) for size in wire.shape]}"
