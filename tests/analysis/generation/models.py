"""A language model of one attention layer, and the same computed plainly."""

import numpy as np

from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.parsers import options
from tfemu.parsers.model import Model, Signature

WORDS = ("<end>", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k")
WIDTH, CAPACITY = 8, 14
_RNG = np.random.default_rng(3)
EMBEDDINGS, PLACES, HEAD = (
    np.float32(_RNG.normal(0, 1, (rows, WIDTH))) for rows in (len(WORDS), CAPACITY, len(WORDS))
)


def expected_logits(tokens):
    """Return those after the last token, with no cache."""
    x = np.float64(EMBEDDINGS[tokens] + PLACES[: len(tokens)])
    weights = np.exp(-x @ x[-1] / 8)
    return HEAD @ (x[-1] + weights @ x / weights.sum())


def greedy(prompt, steps):
    tokens = list(prompt)
    for _ in range(steps):
        tokens.append(int(expected_logits(tokens).argmax()))
    return tokens[len(prompt) :]


def _signature(key, number, length, mask_type, head, spare_input):
    b, rows, scores = ModelBuilder(), [length, WIDTH], [length, CAPACITY]
    shapes = {"tokens": [1, length], "input_pos": [length], "param_tensor": [7]}
    inputs = {name: b.input(shape, np.int32) for name, shape in shapes.items()}
    inputs |= {"mask": b.input(scores, mask_type), "cache": b.input([CAPACITY, WIDTH], np.float32)}
    inputs |= {spare_input: b.input([1], np.float32)} if spare_input else {}
    flat = apply(b, "RESHAPE", [inputs["tokens"], b.constant(np.int32([length]))], [length], np.int32)
    words = apply(b, "GATHER", [b.constant(EMBEDDINGS), flat], rows)
    x = apply(b, "ADD", [words, apply(b, "GATHER", [b.constant(PLACES), inputs["input_pos"]], rows)], rows)
    # The extent holds the start, and after the ends a zero.
    corner = apply(b, "GATHER", [inputs["param_tensor"], b.constant(np.int32([0, 3]))], [2], np.int32)
    cache = apply(b, "DYNAMIC_UPDATE_SLICE", [inputs["cache"], x, corner], [CAPACITY, WIDTH])
    outputs = {"cache": cache}
    if length == 1:
        products = apply(b, "FULLY_CONNECTED", [x, cache, None], scores)
        scaled = apply(b, "MUL", [products, b.constant(np.float32(-1 / 8))], scores)
        if mask_type is bool:
            masked = apply(b, "SELECT_V2", [inputs["mask"], scaled, b.constant(np.float32(-1e30))], scores)
        else:
            masked = apply(b, "ADD", [scaled, inputs["mask"]], scores)
        weights = apply(b, "SOFTMAX", [masked], scores, np.float32, options.SoftmaxOptions(1))
        mixed = apply(b, "ADD", [x, apply(b, "BATCH_MATMUL", [weights, cache], rows)], rows)
        outputs["logits"] = apply(b, "FULLY_CONNECTED", [mixed, b.constant(head), None], [1, len(WORDS)])
    return b.subgraph(outputs.values(), key), Signature(key, number, inputs, outputs)


def language_model(prefills=(4,), mask_type=np.float32, head=HEAD, spare_input=None):
    lengths = {**{f"prefill_{length}": length for length in prefills}, "decode": 1}
    parts = (
        _signature(key, number, length, mask_type, head, spare_input)
        for number, (key, length) in enumerate(lengths.items())
    )
    return Model(*zip(*parts, strict=True))
