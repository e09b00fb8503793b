import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.delegate.targets.seeded_graphs import seeded_graph, seeded_graphs


def test_a_graph_depends_on_its_seed_and_index_alone():
    assert list(seeded_graphs(3, 5))[4].content == seeded_graph(3, 4).content != seeded_graph(4, 4).content


def test_litert_runs_each_graph_and_gives_the_stored_shapes():
    for graph in seeded_graphs(0, 100):
        (subgraph,) = graph.model.subgraphs
        assert 2 <= len(subgraph.operators) <= 8
        litert = Interpreter(
            model_content=graph.content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        litert.allocate_tensors()
        for index, array in zip(subgraph.inputs, graph.inputs, strict=True):
            litert.set_tensor(index, array)
        litert.invoke()
        for index in subgraph.outputs:
            result = litert.get_tensor(index)
            assert result.shape == subgraph.tensors[index].shape, graph.label
            assert np.isfinite(result).all(), graph.label
