import pytest

import tfemu
from tests.delegate.targets.gpu.expressions import composite, const, f32
from tfemu.delegate.placement import assess
from tfemu.parsers.writer import write_model

X, SCALE, KEYS = f32(1, 4, 8), const(f32(8)), f32(1, 6, 2, 8)
ATTENTION = "odml.scaled_dot_product_attention"


def placed(name, *operands, **attributes):
    """The GPU has no ZEROS_LIKE, so only a kernel of its own can take this composite."""
    return assess(composite(name, *operands, code="ZEROS_LIKE", **attributes).model, "gpu")


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "is_native"),
    [
        ("odml.rms_norm", [X, SCALE], {"epsilon": 1e-6}, True),
        ("odml.rms_norm", [X, f32(8)], {"epsilon": 1e-6}, False),
        ("odml.rms_norm", [X, const(f32(1))], {"epsilon": 1e-6}, False),
        ("odml.group_norm", [X, SCALE, SCALE], {"epsilon": 1e-6}, True),
        ("odml.group_norm", [X, SCALE, SCALE], {}, False),
        (ATTENTION, [f32(1, 4, 2, 8), KEYS, f32(1, 6, 2, 8)], {}, True),
        (ATTENTION, [f32(1, 4, 2, 8), KEYS, f32(1, 6, 2, 4)], {}, False),
        ("odml.swiglu", [X, f32(1, 4, 8)], {}, True),
        ("odml.l2_norm", [X], {}, False),
    ],
)
def test_which_composites_have_kernels(name, operands, attributes, is_native):
    placement = placed(name, *operands, **attributes)
    (body,) = placement.subgraphs[1].operators
    assert [each.partition for each in placement.operators] == (
        [0] * 4 if is_native else [0, None, None, None]
    )
    assert placement.delegated_partitions == 1
    assert bool(body.failed) != is_native


def test_a_native_composite_warns_of_the_wheel_that_crashes_on_it():
    (warning,) = placed("odml.rms_norm", X, SCALE).operators[1].warnings
    assert warning.rule == "native-composite"


def test_another_composite_is_inlined_and_its_body_is_held_to_the_rules():
    placement = assess(composite("mine", f32(8), code="SOFTMAX").model, "gpu")
    assert [each.partition for each in placement.operators] == [0] * 4
    assert [warning.rule for each in placement.operators for warning in each.warnings] == ["softmax-rank"]


def test_a_body_counts_in_the_partition_of_its_composite():
    content = write_model(composite("odml.rms_norm", X, SCALE).model)
    (report,) = tfemu.report(content, "gpu").to_dict()["targets"]
    assert [(each["subgraph"], each["operators"]) for each in report["partitions"]] == [(0, 4)]


def test_a_body_follows_its_composite_to_the_cpu():
    placement = assess(composite("mine", X).model, "gpu", force_cpu="STABLEHLO_COMPOSITE")
    assert placement.delegated_partitions == 1
    assert "composite" in placement.subgraphs[1].operators[0].stranded
