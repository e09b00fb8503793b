import re
from pathlib import Path

import pytest

from tests.delegate.targets.probe import data, probe
from tests.delegate.targets.probes_arithmetic import pool, run_time_weights, unary, weighted
from tests.delegate.targets.probes_movement import concatenate
from tests.delegate.test_placement import dynamic_model
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.errors import InputError
from tfemu.parsers.options import LeakyReluOptions

GUIDE = Path(__file__).parents[3] / "docs" / "adding-a-target.md"

CONV = weighted("CONV_2D", "int8", kernel=3, stride=2, activation=3, per_channel=True)


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        path = tmp_path / "my-npu.toml"
        path.write_bytes(text.encode(encoding))
        return find_target(str(path))

    return write_and_load


def failed(case, target):
    return [(each.actual, each.allowed) for each in assess(case.model, target).operators[0].failed]


@pytest.mark.parametrize(
    ("case", "passes", "fails", "values"),
    [
        (CONV, 'types = ["INT8"]', 'types = "uint8"', ("int8", "uint8")),
        (CONV, 'weight_types = ["int8"]', 'weight_types = ["int4"]', ("int8", "int4")),
        (CONV, "max_rank = 4", "max_rank = 3", ("4", "at most 3")),
        (weighted("CONV_2D", "int8", batch=2), "max_batch = 2", "max_batch = 1", ("2", "at most 1")),
        (CONV, "max_dimension = 12", "max_dimension = 11", ("12", "at most 11")),
        (CONV, "max_elements = 576", "max_elements = 575", ("576", "at most 575")),
        (CONV, "channel_multiple = 4", "channel_multiple = 8", ("4", "a multiple of 8")),
        (CONV, "max_kernel = 3", "max-kernel = 2", ("3", "at most 2")),
        (pool("MAX_POOL_2D", "int8"), "max_stride = 2", "max_stride = 1", ("2", "at most 1")),
        (weighted("CONV_2D", "int8", dilation=2), "max_dilation = 2", "max_dilation = 1", ("2", "at most 1")),
        (concatenate([2], "int8", 3), "max_inputs = 3", "max_inputs = 2", ("3", "at most 2")),
        (CONV, "max_version = 1", "max_version = 0", ("1", "at most 0")),
        (CONV, 'activations = ["relu6"]', 'activations = ["relu"]', ("RELU6", "NONE or RELU")),
        (CONV, "per_channel = true", "per_channel = false", ("8", "at most 1")),
        (CONV, "options.stride_w = [1, 2]", "options.stride_w = 1", ("2", "1")),
        (CONV, "options.stride_h = {min = 1, max = 2}", "options.stride_h = {min = 3}", ("2", "at least 3")),
        (CONV, 'options.padding = "same"', 'options.padding = "VALID"', ("SAME", "VALID")),
        (
            unary("LEAKY_RELU", [4], "int8", LeakyReluOptions(0.10000000149)),
            "options.alpha = 0.1",
            "options.alpha = 0.2",
            ("0.1", "0.2"),
        ),
        (
            weighted("CONV_2D", "int8", edit=run_time_weights),
            "constant_inputs = [2]",
            "constant_inputs = [1, 2]",
            ("computed at run time", "constant"),
        ),
        (
            concatenate([2], "int8", scale=0.5),
            "same_quantization = false",
            "same_quantization = true",
            ("(0.5, 0) into (0.03125, 0)", "the output's"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_key_on_both_sides_of_its_limit(load, case, passes, fails, values):
    name = case.label.split()[0]
    for header in (f"[operators.{name.lower()}]", f'add = ["{name}"]\n[all]'):
        assert failed(case, load(f"{header}\n{passes}")) == []
        assert failed(case, load(f"{header}\n{fails}")) == [values]


def test_limits_for_all_pass_over_operators_that_they_do_not_concern(load):
    target = load('add = ["ABS"]\n[all]\nmax_kernel = 0\nweight_types = "int4"\noptions.stride_w = 1')
    assert failed(unary("ABS", [4], "int8"), target) == []


def test_extending_keeps_the_base_and_changes_only_what_is_said(load):
    target = load(
        """
        extends = "ethos-u55"
        rounding = "single"
        add = ["SIN"]
        remove = ["softmax"]
        [operators.CONV_2D]
        max_kernel = 1
        hint = "Ask the hardware team."
        [operators.ABS]
        replace = true
        [custom."My.Op"]
        """
    )
    assert (target.name, target.arithmetic.name, target.rounding) == ("my-npu", "ethos-u", "single")
    assert target.verification.startswith("described in")
    refused = assess(weighted("CONV_2D", "float32").model, target).operators[0].failed
    assert refused[0].rule == "data-type"
    assert (refused[-1].rule, refused[-1].hint) == ("kernel", "Ask the hardware team.")

    x = data([4], "float32")
    assert [bool(failed(probe(code, [x], x), target)) for code in ("SIN", "ABS", "My.Op", "NEG")] == [
        0,
        0,
        0,
        1,
    ]
    assert failed(unary("SOFTMAX", [1, 4], "int8"), target) == [("SOFTMAX", "one of the target's operators")]
    assert failed(unary("SOFTMAX", [1, 4], "int8"), "ethos-u55") == []


def test_whole_model_settings(load):
    assert assess(dynamic_model(), load('extends = "armnn"\ndynamic_tensors = true')).failures == []
    strict = load('add = ["NEG"]\ndynamic_tensors = false\nfallback = false')
    rules = [failure.finding.rule for failure in assess(dynamic_model(), strict).failures]
    assert rules == ["dynamic-tensor", "no-fallback"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extend = "gpu"', "extend: unknown key 'extend'; did you mean extends"),
        ('extends = "gpus"', "extends: unknown target 'gpus'; did you mean gpu"),
        ("extends = 3", "extends: expected text in quotes, not 3"),
        ('extends = "gpu"\nschema = 2', "schema: this tfemu reads schema 1, not 2"),
        ('extends = "gpu"\nrounding = "half"', "rounding: unknown value 'half'; choose from double"),
        ('extends = "gpu"\nfallback = "no"', "fallback: expected true or false"),
        ('extends = "gpu"\nremove = ["SOFTMX"]', "remove: unknown value 'SOFTMX'; did you mean SOFTMAX"),
        ('add = ["ADD"]\nremove = ["ADD"]', "remove: ADD is both removed and described"),
        ('operators = ["ADD"]', "operators: expected a table"),
        ("[operators.CONV_2]", "operators.CONV_2: unknown operator 'CONV_2'; did you mean CONV_2D"),
        ("[operators.ADD]\n[operators.add]", "operators.add: ADD is described twice"),
        (
            "[operators.ADD]\nmax_rnak = 4",
            "operators.ADD.max_rnak: unknown key 'max_rnak'; did you mean max_rank",
        ),
        ("[operators.ADD]\nmax_rank = true", "operators.ADD.max_rank: expected a whole number"),
        ("[operators.ADD]\nmax_rank = 4\nMax-Rank = 3", "operators.ADD.Max-Rank: max_rank is set twice"),
        ("[operators.ADD]\nmax_kernel = 3", "operators.ADD.max_kernel: it applies to CONV_2D"),
        ("[operators.ADD]\ntypes = []", "operators.ADD.types: an empty list allows nothing"),
        ('[all]\ntypes = ["int9"]', "all.types: unknown value 'int9'; did you mean int"),
        ("[operators.ADD]\noptions.beta = 1", "operators.ADD.options.beta: unknown key"),
        ("[operators.ABS]\noptions.beta = 1", "operators.ABS.options.beta: unknown key"),
        ("[operators.SOFTMAX]\noptions.beta = {min = 2, max = 1}", "options.beta: min 2 is above max 1"),
        ('[operators.SOFTMAX]\noptions.beta = "1"', "options.beta: expected a number"),
        ("[operators.ADD\n", "line 1"),
        ("", "the target has no operators"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(load, text, message):
    with pytest.raises(InputError, match=rf"my-npu\.toml: .*{re.escape(message)}"):
        load(text)


def test_files_as_windows_saves_them(load):
    assert load('extends = "gpu"\r\nname = "Größe"\r\n', "utf-8-sig").name == "Größe"
    with pytest.raises(InputError, match="must be saved as UTF-8"):
        load('extends = "gpu"', "utf-16")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read the target file .*none\.toml"):
        find_target(tmp_path / "none.toml")


def test_the_examples_in_the_guide_do_what_it_says(load):
    from_scratch, extending = re.findall(r"```toml\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    assert failed(CONV, load(from_scratch)) == []
    (operator,) = assess(weighted("CONV_2D", "int8", kernel=7).model, load(from_scratch)).operators
    assert operator.failed[0].message in GUIDE.read_text(encoding="utf-8")
    assert failed(CONV, load(extending)) == [("2", "at most 1")]
