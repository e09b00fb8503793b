import shutil
import subprocess

import numpy as np
import pytest

import tfemu
from tests.analysis.comparison.faults import (
    GUILTY,
    changed,
    device_tensors,
    network,
    save_dump,
    save_model,
    suspects,
    wrong_bias,
)
from tests.runtime.models import SAMPLES, apply
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.errors import InputError

MODEL = network()
MAIN = MODEL.subgraphs[0]
RESULTS = [operator.outputs[0] for operator in MAIN.operators]
SOUND, FAULTY = device_tensors(MODEL), device_tensors(MODEL, wrong_bias(MODEL, GUILTY, 12))


def name_of(index):
    return MAIN.tensors[index].name


@pytest.mark.parametrize(
    "entry",
    [
        lambda index, array: (name_of(index), array),
        lambda index, array: (f"tensor_{index:03}", array.ravel()),
        lambda index, array: (name_of(index).upper().replace("/", "_"), array[0].astype(">i4")),
        lambda index, array: (
            index,
            (array.astype(float) - MAIN.tensors[index].quantization.zero_point)
            * MAIN.tensors[index].quantization.scale,
        ),
    ],
    ids=["names", "flat", "mangled names and wide integers", "real values"],
)
def test_archives_as_people_save_them(tmp_path, entry):
    clean = tfemu.compare(MODEL, side=save_dump(tmp_path, FAULTY))
    messy = tfemu.compare(MODEL, side=save_dump(tmp_path, dict(entry(*item) for item in FAULTY.items())))
    assert messy.operators == clean.operators


@pytest.mark.parametrize("pattern", ["{index}.bin", "{name}.raw", "{index}_{flat}.npy", "{flat}"])
def test_folders_as_people_save_them(tmp_path, pattern):
    for index, array in FAULTY.items():
        flat = name_of(index).replace("/", "-").replace(":", "_")
        path = tmp_path / pattern.format(index=index, name=name_of(index), flat=flat)
        path.parent.mkdir(exist_ok=True)
        np.save(path, array) if path.suffix == ".npy" else array.tofile(path)
    (tmp_path / ".DS_Store").write_text("x")
    (tmp_path / "log.txt").write_text("x")
    comparison = tfemu.compare(MODEL, side=tmp_path)
    assert (suspects(comparison), comparison.counts["unchecked"]) == ([GUILTY], 0)
    assert comparison.notes == ("1 of the dump's entries name no tensor: 'log.txt'",)


def test_tensors_whose_names_are_numbers(tmp_path):
    model = MODEL
    for index in FAULTY:
        model = changed(model, index, name=str(index + 1))
    for offset in 0, 1:
        dump = save_dump(tmp_path, {index + offset: array for index, array in FAULTY.items()})
        assert suspects(tfemu.compare(model, side=dump)) == [GUILTY]


@pytest.mark.parametrize("kept", [[0, 3, 6], [4, 5], [6]])
def test_a_partial_dump_narrows_the_fault_to_a_span(tmp_path, kept):
    def partial(tensors):
        dump = save_dump(tmp_path, {RESULTS[position]: tensors[RESULTS[position]] for position in kept})
        return tfemu.compare(MODEL, tensors[0], side=dump)

    assert partial(SOUND).passed
    comparison = partial(FAULTY)
    (suspect,) = comparison.suspects
    assert GUILTY in suspect.covers
    assert [row.index for row in comparison.operators if row.verdict != "unchecked"] == kept


def test_a_dump_on_the_other_side_or_on_both(tmp_path):
    sound, faulty = save_dump(tmp_path, SOUND, "sound.npz"), save_dump(tmp_path, FAULTY)
    assert suspects(tfemu.compare(MODEL, side="numpy", against=faulty)) == [GUILTY]
    both = tfemu.compare(MODEL, side=faulty, against=sound)
    assert (suspects(both), both.operators[GUILTY - 1].accumulated.differing) == ([GUILTY], 0)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": SOUND[0]}, "holds no operator's output; 'x' name no tensor"),
        ({RESULTS[0]: SOUND[RESULTS[0]]}, "lacks input 'image'"),
        (SOUND | {0: SOUND[0][:, :5]}, r"has shape \[1, 5, 12, 8\] for input"),
        (SOUND | {RESULTS[0]: SOUND[0].transpose(0, 3, 1, 2)}, "transpose it"),
        (SOUND | {RESULTS[0]: np.zeros(5)}, r"its shape is \[5\]"),
        (SOUND | {RESULTS[0]: np.full_like(SOUND[0], 200, np.uint8)}, "200 is outside the range of int8"),
        (SOUND | {"sum": SOUND[0]}, "twice"),
        (SOUND | {RESULTS[0]: np.array([{}])}, "pickled"),
    ],
)
def test_bad_dumps(tmp_path, tensors, message):
    with pytest.raises(InputError, match=message):
        tfemu.compare(MODEL, side=save_dump(tmp_path, tensors))


def test_a_raw_file_of_the_wrong_size(tmp_path):
    (tmp_path / "sum.bin").write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"'sum' .* has 100 bytes, and int8\[1, 12, 12, 8\] has 1,152"):
        tfemu.compare(MODEL, SOUND[0], side=tmp_path)


@pytest.mark.parametrize("destination", ["golden.npz", "golden"])
@pytest.mark.parametrize("name", ["dense", "recurrent", "data_dependent", "strings", "accumulator"])
def test_saved_tensors_are_a_dump(tmp_path, destination, name):
    model, golden = save_model(tmp_path, SAMPLES[name]()), tmp_path / destination
    assert run_cli("run", model, "--seed", 3, "--backends", "numpy", "--save-tensors", golden).status == 0
    rows = run_cli("compare", model, "--dump", golden, "--json").json["operators"]
    assert {row["verdict"] for row in rows if row["tensor"] is not None and row["subgraph"] == 0} == {"exact"}


def test_saved_c_arrays_compile_and_hold_the_values(tmp_path):
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    b = ModelBuilder()
    x = b.input([4], np.float32, name="*/ #error ??/\n/*")
    model = save_model(tmp_path, b.build([apply(b, "LESS", [apply(b, "NEG", [x], [4]), x], [4], bool)]))
    np.save(tmp_path / "x.npy", np.float32([0.1, 1e20, -3, np.inf]))
    run_cli("run", model, "-i", tmp_path / "x.npy", "--backends", "numpy", "--save-tensors", tmp_path / "g.h")
    checks = "tensor_1[0] == -0.1f && tensor_1[1] == -1e20f && isinf(tensor_0[3]) && !tensor_2[2]"
    (tmp_path / "t.c").write_text(
        f'#include "g.h"\nint main(void) {{ return !({checks} && tensor_2_size == 4); }}'
    )
    subprocess.run([compiler, "-std=c99", "-Wall", "-Werror", "t.c", "-o", "t"], cwd=tmp_path, check=True)
    assert subprocess.call([tmp_path / "t"]) == 0


def test_saving_tensors_refuses_a_batch_and_unknown_formats(tmp_path):
    model = save_model(tmp_path, MODEL)
    np.save(tmp_path / "batch.npy", np.zeros((2, 12, 12, 8), np.int8))
    assert (
        "one sample"
        in run_cli("run", model, "-i", tmp_path / "batch.npy", "--save-tensors", tmp_path / "g").error
    )
    assert "use .npz, .h or a folder" in run_cli("run", model, "--save-tensors", tmp_path / "g.csv").error


def from_one_arena(offsets):
    """Return the tensors as they read back after a run in which they lay at these offsets."""
    arena = np.zeros(8192, np.int8)
    for index, offset in offsets.items():
        arena[offset : offset + SOUND[index].size] = SOUND[index].ravel()
    return SOUND | {index: arena[offset : offset + SOUND[index].size] for index, offset in offsets.items()}


@pytest.mark.parametrize("offset", [2048, 2048 + 640, 2048 - 640])
def test_a_dump_that_was_read_after_its_memory_was_reused(tmp_path, offset):
    tensors = from_one_arena({RESULTS[1]: 2048, RESULTS[3]: offset})
    comparison = tfemu.compare(MODEL, side=save_dump(tmp_path, tensors))
    assert f"is stale: tensor {RESULTS[1]} holds the bytes of tensor {RESULTS[3]}" in comparison.summary
    assert (comparison.suspects, comparison.outputs[0].verdict) == ([], "rounding")


def test_a_stale_input_must_be_given_apart(tmp_path):
    dump = save_dump(tmp_path, from_one_arena({0: 0, RESULTS[2]: 0}))
    with pytest.raises(InputError, match=r"is stale.* give it with --input"):
        tfemu.compare(MODEL, side=dump)
    assert tfemu.compare(MODEL, SOUND[0], side=dump).passed


def test_an_operator_that_only_copies_its_input_is_no_sign_of_a_stale_dump(tmp_path):
    tensors = SOUND | {RESULTS[GUILTY]: SOUND[RESULTS[GUILTY - 1]]}
    comparison = tfemu.compare(MODEL, side=save_dump(tmp_path, tensors))
    assert (comparison.first_suspect.index, comparison.stale) == (GUILTY, "")
