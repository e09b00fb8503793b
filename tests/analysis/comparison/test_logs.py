"""Dumps and inputs as text from a serial port."""

import shutil
import subprocess

import numpy as np
import pytest

import tfemu
from tests.parsers.inputs.support import model_taking, prepared
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu import models
from tfemu.analysis.comparison.dumps import read_dump
from tfemu.errors import InputError
from tfemu.parsers.reader import read_model

CODES = np.array([[0, 1, -1, 127, -128, 42, -86, 9]], np.int8)
FORMS = {
    "decimal": str,
    "0x": lambda code: f"0x{code & 255:02X}",
    "bare": lambda code: f"{code & 255:02x}",
    "unpadded": lambda code: f"{code & 255:x}",
    "extended": lambda code: f"{code & 0xFFFFFFFF:x}",
}
PREFIXES = [
    "",
    "12:30:01.250 -> ",
    "[2026-01-05 12:30:01.250] ",
    "[   17.250000] ",
    "\x1b[0;32mI (1250) main: ",
    "[00:00:01.250,300] <inf> app: ",
]


def printed(codes, form="decimal", between=" "):
    words = [FORMS[form](code) for code in np.ravel(codes).tolist()]
    return [between.join(words[at : at + 4]) for at in range(0, len(words), 4)]


def saved(folder, lines, prefix=""):
    (folder / "serial.log").write_text("".join(f"{prefix}{line}\r\n" for line in lines), "latin-1")
    return folder / "serial.log"


def dumped(path):
    b = ModelBuilder()
    x, y, z = (
        b.input([1, 8], np.int8, 1),
        b.tensor([1, 8], np.int8, 1, name="a/Relu"),
        b.tensor([1, 8], np.int8, 1),
    )
    b.op("RELU", [x], [y])
    b.op("RELU", [y], [z])
    dump = read_dump(path, b.subgraph([z]), [])
    return {index: array.tolist() for index, array in dump.tensors(b.subgraph([z]), {}).items()}, " ".join(
        dump.notes
    )


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_printing_gives_the_same_values(form, prefix, tmp_path):
    for between in (" ", ", "):
        lines = printed(CODES, form, between)
        np.testing.assert_array_equal(
            prepared(model_taking([1, 8], np.int8, scale=1), saved(tmp_path, lines, prefix))[0], CODES
        )
        log = [
            "booting v1.2",
            "a/Relu:",
            *lines,
            "took 12 ms",
            f"Tensor 2 (int8): {lines[0]}",
            lines[1],
            "done",
        ]
        assert dumped(saved(tmp_path, log, prefix)) == ({1: CODES.tolist(), 2: CODES.tolist()}, "")


@pytest.mark.parametrize("text", ["3f800000 c0200000", "00 00 80 3f 00 00 20 c0", "0x3F800000,0xC0200000"])
def test_hex_gives_the_bits_of_a_float(text, tmp_path):
    assert prepared(model_taking([2]), saved(tmp_path, [text]))[0].tolist() == [1, -2.5]


def test_a_garbled_input_names_its_line(tmp_path):
    with pytest.raises(InputError, match="line 2 is garbled"):
        prepared(model_taking([1, 8], np.int8, scale=1), saved(tmp_path, ["0a 0b 0c", "0d z#e", "0f 10 11"]))


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        (printed(CODES)[:1], "line 5 ends after 4 values"),
        (["0 1 -1 1\xfe\xff7", printed(CODES)[1]], "line 5 is garbled"),
        ([*printed(CODES), "1 2"], "line 7 ends after 10 values"),
    ],
)
def test_a_damaged_tensor_is_named_and_the_whole_ones_count(damaged, words, tmp_path):
    found, notes = dumped(saved(tmp_path, ["tensor_1", *printed(CODES), "tensor_2", *damaged]))
    assert found == {1: CODES.tolist()}
    assert words in notes


def test_two_runs_are_never_mixed(tmp_path):
    other = printed(np.ones(8, int))
    lines = ["tensor_2", *other, "tensor_1", *printed(CODES), "tensor_2", *printed(CODES), "tensor_1", *other]
    found, notes = dumped(saved(tmp_path, lines))
    assert found == {1: CODES.tolist(), 2: CODES.tolist()}
    assert "3 runs; the one from line 4" in notes


def test_golden_vectors_in_c_are_a_dump(tmp_path):
    assert (
        run_cli("run", models.DIGITS_MODEL, "--backends", "numpy", "--save-tensors", tmp_path / "g.h").status
        == 0
    )
    result = tfemu.compare(models.DIGITS_MODEL, side=tmp_path / "g.h").to_dict()
    assert [row["verdict"] for row in result["operators"]] == ["exact"] * 38


DEVICE = """
#include "golden.h"
#include "tfemu_dump.h"
struct Tensor {{ struct {{ const void *data; }} data; }};
struct Interpreter {{
    Tensor tensor;
    Tensor *GetTensor(int index) {{
        static int8_t faulty[sizeof tensor_{fault}];
        for (size_t i = 0; i < sizeof faulty; i++) faulty[i] = tensor_{fault}[i] ^ (i % 5 ? 0 : 16);
        switch (index) {{ {cases} }}
        if (index == {fault}) tensor.data.data = faulty;
        return &tensor;
    }}
}};
int main() {{ Interpreter interpreter; puts("booted"); tfemu_dump_all(interpreter); }}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
def test_a_dump_printed_by_the_generated_code_leads_to_a_planted_fault(tmp_path):
    model = models.DIGITS_MODEL
    run_cli("run", model, "--backends", "numpy", "--save-tensors", tmp_path / "golden.h")
    assert run_cli("dump-code", model, "--output", tmp_path / "tfemu_dump.h").status == 0
    main = read_model(model).subgraphs[0]
    indices = [*main.inputs, *(index for operator in main.operators for index in operator.outputs)]
    cases = " ".join(f"case {i}: tensor.data.data = tensor_{i}; break;" for i in indices)
    (tmp_path / "main.cc").write_text(DEVICE.format(fault=main.operators[4].outputs[0], cases=cases))
    subprocess.run(["gcc", "-x", "c", "-std=c99", "-fsyntax-only", "tfemu_dump.h"], cwd=tmp_path, check=True)
    subprocess.run(["g++", "-Wall", "-Werror", "-o", "device", "main.cc"], cwd=tmp_path, check=True)
    lines = subprocess.run(
        [tmp_path / "device"], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    lines[-1] = f"{'1' if lines[-1][0] == '0' else '0'}{lines[-1][1:]}"

    result = run_cli("compare", model, "--dump", saved(tmp_path, lines, PREFIXES[1]), "--json").json
    assert next(row["index"] for row in result["operators"] if row["verdict"] == "suspect") == 4
    assert f"lines {len(lines) - 1} to {len(lines)} are garbled, by their checksum" in " ".join(
        result["notes"]
    )
