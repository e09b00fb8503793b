"""PyTorch's module paths, and tables folded by them."""

import numpy as np
import pytest

from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.analysis.folding import Fold, Row, fold
from tfemu.parsers.modules import ModulePath, module_path

LAYER = "app.Net/app.Body_body/app.layers.Block_3"


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (f"{LAYER}/torch.nn.modules.linear.Linear_q_proj;12", "body.Block[3].q_proj"),
        (f"{LAYER}/torch.nn.ReLU_act;;{LAYER}/torch.nn.Conv2d_conv;", "body.Block[3].conv"),
        ("__main__.Net/app._Private_head;", "head"),
        ("app.Net;", None),
        ("sequential/dense_1/MatMul;sequential/dense_1/BiasAdd", None),
        ("model/tf.math.add_1/Add", None),
        ("", None),
    ],
)
def test_a_module_path_from_a_tensors_name(name, path):
    b = ModelBuilder()
    b.op("NEG", [b.input([1], np.float32)], [b.tensor([1], np.float32, name=name)])
    found = module_path(b.subgraph([]), b.operators[0])
    assert (found and str(found)) == path


def blocks(*gists, size=30):
    paths = [ModulePath(("body", f"Block[{number}]", "mlp")) for number in range(len(gists))]
    return [Row(0, path, (gist, at)) for path, gist in zip(paths, gists, strict=True) for at in range(size)]


def test_only_blocks_that_are_alike_throughout_are_folded():
    shown = fold([Row(0, None, "embedding"), *blocks("a", "a", "a", "b", "a")])
    folds = [Fold("body.Block", 1, 2, 0, 60), Fold("body.Block", 4, 4, 0, 30)]
    assert shown == [*range(31), folds[0], *range(91, 121), folds[1]]
    assert str(folds[0]) == "body.Block[1] to [2]: the same as [0], 60 operators"


def test_a_block_folds_loosely_only_if_it_has_nothing_new():
    rows = blocks("a", "a", "a", "a")
    rows[100] = rows[100]._replace(gist="refused")
    del rows[30:35]
    folds = [each for each in fold(rows, loosely=True) if isinstance(each, Fold)]
    assert folds == [Fold("body.Block", 1, 2, 0, 55)]
    assert folds[0].positions == tuple(range(30, 85))
    assert [each.first for each in fold(rows) if isinstance(each, Fold)] == [2]


def test_a_short_table_stays_whole():
    assert fold(blocks("a", "a", "a")) == list(range(90))


def test_a_report_shows_modules_and_folds_what_a_target_treats_alike(tmp_path):
    b = ModelBuilder()
    x = b.input([1, 4], np.float32)
    for block in range(40):
        for name in ("NEG", "SIGN" if block == 20 else "ABS", "NEG"):
            x, before = b.tensor([1, 4], np.float32, name=f"app.Net/app.Block_{block}/app.Mlp_mlp;"), x
            b.op(name, [before], [x])
    (tmp_path / "m.tflite").write_bytes(b.build([x]))
    text = run_cli("report", tmp_path / "m.tflite", "-t", "xnnpack").stdout
    assert "Block[20].mlp" in text
    assert "Block[21] to [39]: the same as [0], 57 operators" in text
    assert "Block[39].mlp" in run_cli("report", tmp_path / "m.tflite", "--all").stdout
    assert run_cli("report", tmp_path / "m.tflite", "--json").json["operators"][4]["module"] == "Block[1].mlp"
