"""A language model's prefill and decode signatures, and their inputs as LiteRT-LM fills them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tfemu.analysis.text import counted
from tfemu.errors import InputError
from tfemu.parsers.inputs.ports import Port, input_ports, output_ports
from tfemu.parsers.inputs.values import quantization_of, store_real
from tfemu.parsers.model import Array, Model, Signature, Tensor

# LiteRT-LM leaves room below its mask, so that adding a score does not overflow.
_MASK_OF_LOWEST_FLOAT = 0.7


class _Role(Enum):
    TOKENS = auto()
    POSITIONS = auto()
    MASK = auto()
    EXTENT = auto()
    STATE = auto()


_ROLES = {
    **dict.fromkeys(("tokens", "token_ids", "input_ids"), _Role.TOKENS),
    **dict.fromkeys(("input_pos", "positions", "position_ids"), _Role.POSITIONS),
    **dict.fromkeys(("mask", "attn_mask", "mask_global", "mask_local"), _Role.MASK),
    "param_tensor": _Role.EXTENT,
}


def zeros_for(tensor: Tensor) -> Array:
    """Return what state starts from: real zeros."""
    quantization = quantization_of(tensor)
    return np.full(tensor.shape, quantization.zero_point if quantization else 0, tensor.dtype)


@dataclass(frozen=True)
class TokenSignature:
    key: str
    subgraph: int
    inputs: Sequence[tuple[Port, _Role]]
    outputs: Sequence[Port]
    length: int
    """How many tokens one call takes."""

    def arrays(self, tokens: Sequence[int], start: int, state: Mapping[str, Array]) -> list[Array]:
        """Return the inputs for tokens from this position on. Later calls write over what pads them."""
        positions, end = range(start, start + self.length), start + len(tokens)
        found = []
        for port, role in self.inputs:
            tensor, array = port.tensor, state.get(port.name)
            if role is _Role.MASK:
                array = _mask(tensor, np.arange(tensor.shape[-1]) <= np.array(positions)[:, None])
            elif role is not _Role.STATE:
                values = {_Role.TOKENS: tokens, _Role.POSITIONS: positions}.get(role, (start, end, end))
                array = np.zeros(tensor.shape, tensor.dtype)
                array.flat[: len(values)] = values
            found.append(zeros_for(tensor) if array is None else array)
        return found


def _mask(tensor: Tensor, visible: Array) -> Array:
    if tensor.dtype.kind == "f":
        visible = np.where(visible, 0, np.finfo(tensor.dtype).min * _MASK_OF_LOWEST_FLOAT)
    elif quantization_of(tensor):
        visible = store_real(np.where(visible, 0, np.finfo(np.float32).min), tensor)[0]
    return np.broadcast_to(visible, tensor.shape).astype(tensor.dtype)


class TokenCall(NamedTuple):
    """One call of a signature, for the tokens from `start` to before `end`."""

    signature: TokenSignature
    start: int
    end: int

    def __str__(self) -> str:
        last = self.end - 1
        which = f"token {last}" if last == self.start else f"tokens {self.start} to {last}"
        return f"{which} ({self.signature.key})"


@dataclass(frozen=True)
class LanguageModel:
    decode: TokenSignature
    prefills: Sequence[TokenSignature]
    """The shortest first."""
    logits: Port
    capacity: int
    """How many tokens the cache holds."""

    @property
    def vocabulary(self) -> int:
        return self.logits.tensor.shape[-1]

    def check(self, prompt: Sequence[int]) -> None:
        if not prompt:
            raise InputError("the prompt has no tokens")
        if strangers := [token for token in prompt if not 0 <= token < self.vocabulary]:
            raise InputError(f"there is no token {strangers[0]}: the model has 0 to {self.vocabulary - 1}")
        if len(prompt) > self.capacity:
            raise InputError(
                f"the prompt has {counted(len(prompt), 'token')}, and the cache holds {self.capacity:,}"
            )

    def calls(self, prompt_length: int) -> Iterator[TokenCall]:
        """Prefill all of the prompt but its last token, and then decode until the cache is full."""
        start = 0
        while start < self.capacity:
            left = prompt_length - 1 - start
            # An update that runs past the cache's end would be moved back over earlier tokens.
            fitting = [each for each in self.prefills if left > 0 and start + each.length <= self.capacity]
            signature = next((each for each in fitting if each.length >= left), [self.decode, *fitting][-1])
            end = start + max(min(signature.length, left), 1)
            yield TokenCall(signature, start, end)
            start = end

    def warnings(self) -> Iterator[str]:
        ports = [port for each in (self.decode, *self.prefills) for port, _ in each.inputs]
        ports += [port for each in (self.decode, *self.prefills) for port in each.outputs]
        state = {port.name for port, role in self.decode.inputs if role is _Role.STATE}
        codings = {
            (p.name, q.scale, q.zero_point)
            for p in ports
            if p.name in state and (q := quantization_of(p.tensor))
        }
        if len(codings) > len({name for name, *_ in codings}):
            yield "the cache is read and written with different scales, which a runtime does not convert"
        if any(port.name == "mask_local" for port in ports):
            yield "the file does not give the window of mask_local, so that mask hides no earlier token"


def find_language_model(model: Model) -> LanguageModel:
    """Return the model's signatures by their parts, or raise InputError with what is missing."""
    decodes = [each for each in model.signatures if each.key.startswith("decode")]
    if not decodes:
        keys = ", ".join(repr(each.key) for each in model.signatures) or "none"
        raise InputError(f"a language model needs a signature named 'decode', and this model has {keys}")
    decode = _signature(model, min(decodes, key=lambda each: len(each.key)))
    logits = next((port for port in decode.outputs if port.name == "logits" and port.tensor.shape), None)
    if logits is None or decode.length != 1:
        raise InputError(f"signature {decode.key!r} must take one token and have an output named 'logits'")
    prefills = (_signature(model, each) for each in model.signatures if each.key.startswith("prefill"))
    return LanguageModel(
        decode, sorted(prefills, key=lambda each: each.length), logits, _capacity(model, decode)
    )


def _signature(model: Model, signature: Signature) -> TokenSignature:
    ports, outputs = input_ports(model, signature.key), output_ports(model, signature.key)
    returned = {port.name: (port.tensor.shape, port.tensor.dtype) for port in outputs}
    inputs = []
    for port in ports:
        is_state = returned.get(port.name) == (port.tensor.shape, port.tensor.dtype)
        role = _ROLES.get(port.name, _Role.STATE if is_state else None)
        if role is None:
            raise InputError(
                f"tfemu cannot tell what goes into input {port} of signature {signature.key!r}; it fills "
                "tokens, input_pos, mask, param_tensor, and whatever an output of the same name returns"
            )
        inputs.append((port, role))
    tokens = next((port.tensor for port, role in inputs if role is _Role.TOKENS), None)
    if tokens is None or not tokens.size or tokens.shape[-1:] != (tokens.size,):
        raise InputError(f"signature {signature.key!r} has no input for one sequence of tokens")
    for port, role in inputs:
        shape = port.tensor.shape
        fits = {
            _Role.POSITIONS: port.tensor.size == tokens.size,
            _Role.MASK: shape[-2:-1] == (tokens.size,),
            _Role.EXTENT: port.tensor.size >= 3,
        }
        if not fits.get(role, True):
            raise InputError(
                f"input {port} of signature {signature.key!r} does not suit {counted(tokens.size, 'token')}"
            )
    return TokenSignature(signature.key, signature.subgraph, inputs, outputs, tokens.size)


def _capacity(model: Model, decode: TokenSignature) -> int:
    """A mask is as wide as the cache is long. Without one, a token's update shows the length."""
    if widths := [port.tensor.shape[-1] for port, role in decode.inputs if role is _Role.MASK]:
        return max(widths)
    subgraph = model.subgraphs[decode.subgraph]
    state = {port.index: port.tensor for port, role in decode.inputs if role is _Role.STATE}
    lengths = [
        state[operator.inputs[0]].size // max(subgraph.tensors[operator.inputs[1]].size, 1)
        for operator in subgraph.operators
        if operator.code == "DYNAMIC_UPDATE_SLICE" and operator.inputs[0] in state
    ]
    return max(lengths or [size for tensor in state.values() for size in tensor.shape] or [1])
