"""A model with the shapes that inference found, or with those that its file stores."""

from collections.abc import Mapping
from dataclasses import replace

from tfemu.parsers.model import Model, Shape, Subgraph, Tensor


def stored_shape(tensor: Tensor) -> Shape:
    return tensor.shape if tensor.stored_shape is None else tensor.stored_shape


def with_shapes(subgraph: Subgraph, shapes: Mapping[int, Shape]) -> Subgraph:
    """Give these tensors their shapes, and keep the stored ones beside them."""
    tensors = list(subgraph.tensors)
    for index, shape in shapes.items():
        if shape != tensors[index].shape:
            stored = stored_shape(tensors[index])
            tensors[index] = replace(
                tensors[index], shape=shape, stored_shape=None if shape == stored else stored
            )
    return replace(subgraph, tensors=tuple(tensors))


def with_stored_shapes(model: Model) -> Model:
    """Undo inference, for a tool that believes the file."""
    subgraphs = (
        with_shapes(subgraph, dict(enumerate(map(stored_shape, subgraph.tensors))))
        for subgraph in model.subgraphs
    )
    return replace(model, subgraphs=tuple(subgraphs))
