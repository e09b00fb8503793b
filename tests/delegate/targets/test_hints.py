import numpy as np
import pytest

from tests.support.models import ModelBuilder
from tfemu import fix, report


def reshaped_transpose(shape, order):
    b = ModelBuilder()
    flat = [1, int(np.prod(shape))]
    before, after = b.tensor(shape, np.float32), b.tensor([shape[axis] for axis in order], np.float32)
    y = b.tensor(flat, np.float32)
    b.op("RESHAPE", [b.input(flat, np.float32), b.constant(np.int32(shape))], [before])
    b.op("TRANSPOSE", [before, b.constant(np.int32(order))], [after])
    b.op("RESHAPE", [after, b.constant(np.int32(flat))], [y])
    return b.build([y])


def fixes(model, target="gpu"):
    return report(model, target).to_dict()["targets"][0]["fixes"]


def test_a_blocker_that_fix_removes_gets_the_rewrite_as_its_hint():
    model = reshaped_transpose([1, 8, 8, 2, 16], [0, 1, 2, 4, 3])
    (blocker,) = fixes(model)
    assert blocker["removed_by_fix"] == {"class": "exact", "rewrites": ["merge-axes"]}
    assert blocker["hints"] == [
        "`tfemu fix` removes this. Merge the axes that it treats alike, and keep four where that is enough.",
        "The first becomes RESHAPE to float32[1, 64, 2, 16], then TRANSPOSE to float32[1, 64, 16, 2], "
        "then RESHAPE to float32[1, 2048].",
    ]
    assert fixes(fix(model, "gpu").content) == []


def test_a_target_file_s_own_hint_comes_first(tmp_path):
    path = tmp_path / "npu.toml"
    path.write_text('add = ["RESHAPE", "TRANSPOSE"]\n[all]\nmax_rank = 4\nhint = "Ask us."')
    (blocker,) = fixes(reshaped_transpose([1, 8, 8, 2, 16], [0, 1, 2, 4, 3]), path)
    assert blocker["hints"][0] == "Ask us."
    assert blocker["hints"][1].startswith("`tfemu fix` removes this.")


@pytest.mark.parametrize(
    ("code", "dtype", "removed_by", "is_reciprocal"),
    [
        ("DIV", np.float32, "rounding", True),
        ("DIV", np.int32, None, False),
        ("FLOOR_DIV", np.int32, None, False),
    ],
)
def test_only_a_float_division_is_told_to_use_the_reciprocal(
    tmp_path, code, dtype, removed_by, is_reciprocal
):
    path = tmp_path / "npu.toml"
    path.write_text('add = ["MUL"]')
    b = ModelBuilder()
    y = b.tensor([4], dtype)
    b.op(code, [b.input([4], dtype), b.constant(dtype(48))], [y])
    (blocker,) = fixes(b.build([y]), path)
    assert (blocker["removed_by_fix"] or {}).get("class") == removed_by
    assert any("Multiply by the reciprocal" in hint for hint in blocker["hints"]) == is_reciprocal


def test_a_conversion_at_the_edge_is_removed_by_a_change_of_interface():
    b = ModelBuilder()
    codes, y = (b.tensor([1, 4], np.int8, scale=0.1) for _ in range(2))
    b.op("QUANTIZE", [b.input([1, 4], np.float32)], [codes])
    b.op("RELU", [codes], [y])
    (blocker,) = fixes(b.build([y]), "ethos-u55")
    assert blocker["removed_by_fix"] == {"class": "interface", "rewrites": ["drop-float-conversions"]}
    assert blocker["hints"][0].startswith("`tfemu fix --allow interface` removes this.")
