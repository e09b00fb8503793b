"""The sets of models on which the OpenGL delegate's answers are recorded."""

from functools import cache
from itertools import count, islice

from tests.delegate.targets.agreement import all_probes
from tests.delegate.targets.seeded_graphs import seeded_graph, seeded_graphs

_NO_SHADER = {
    "TRANSPOSE",
    "GATHER",
    "SELECT_V2",
    "SUM",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "SPLIT",
    "SPLIT_V",
    "UNPACK",
}


def _has_batch_1(model):
    tensors = [x for x in model.subgraphs[0].tensors if not x.is_constant]
    return all(x.shape[:1] == (1,) and len(x.shape) <= 4 for x in tensors)


def _suits_opengl(graph):
    names = {each.name for each in graph.model.subgraphs[0].operators}
    return _has_batch_1(graph.model) and names.isdisjoint(_NO_SHADER)


@cache
def mixed_graphs(seed, size):
    return list(seeded_graphs(seed, size))


@cache
def batch_1_graphs(seed, size):
    """Most seeded graphs stop at OpenGL's first limits. These get as far as computing."""
    graphs = (seeded_graph(seed, index, ("float", "float", "int8", "hybrid")) for index in count())
    return list(islice(filter(_suits_opengl, graphs), size))


@cache
def operator_probes():
    """Return the first few probes of each operator on float32 data, and the first on each other type."""
    groups = {}
    for each in all_probes():
        main = each.model.subgraphs[0]
        kind = main.tensors[main.inputs[0]].type_name if main.inputs else None
        if kind in ("float32", "int8", "int32", "bool"):
            groups.setdefault((main.operators[0].name, kind), []).append(each)
    return [each for (_, kind), group in groups.items() for each in group[: 3 if kind == "float32" else 1]]
