"""Models inside bundles, archives, C files and pipes, and weights outside models."""

import io
import os
import shutil
import struct
import subprocess
import sys
import threading
import zipfile
import zlib
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tfemu
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.errors import ModelError
from tfemu.parsers.containers.member import Content
from tfemu.parsers.content import stored_content
from tfemu.parsers.reader import read_model


def adding(*values):
    b = ModelBuilder()
    x, y = b.input([len(values)], np.float32), b.tensor([len(values)], np.float32)
    b.op("ADD", [x, b.constant(np.array(values, np.float32))], [y])
    return b.build([y])


SMALL, LARGE = adding(1, 2), adding(*range(5000))


def zipped(files, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def bundle(*sections):
    """Return a LiteRT-LM file of (type, model_type or None, bytes)."""
    b, tables, body = flatbuffers.Builder(), [], b""

    def table(*fields):
        b.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(b, f"Prepend{kind}Slot")(slot, value, 0)
        return b.EndObject()

    def vector(items):
        b.StartVector(4, len(items), 4)
        for item in reversed(items):
            b.PrependUOffsetTRelative(item)
        return b.EndVector()

    link = "UOffsetTRelative"
    for kind, model_type, content in sections:
        items = []
        if model_type:
            key, value = b.CreateString("model_type"), table((link, b.CreateString(model_type)))
            items.append(table((link, key), ("Uint8", 9), (link, value)))
        begin = 16384 + len(body)
        tables.append(
            table((link, vector(items)), ("Uint64", begin), ("Uint64", begin + len(content)), ("Uint8", kind))
        )
        body += content + bytes(-len(content) % 16384)
    b.Finish(table((link, 0), (link, table((link, vector(tables))))))
    header = bytes(b.Output())
    return (struct.pack("<8sIII4xQ", b"LITERTLM", 1, 7, 0, 32 + len(header)) + header).ljust(
        16384, b"\0"
    ) + body


def listing(content, form="0x{:02x}", between=", "):
    return between.join(map(form.format, content))


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


TOKENIZER = b'{"model": {}}'
TWO_MODELS = bundle(
    (6, None, struct.pack("<Q", len(TOKENIZER)) + zlib.compress(TOKENIZER)),
    (3, "tf_lite_embedder", SMALL),
    (3, "tf_lite_prefill_decode", LARGE),
)
WORDS = np.frombuffer(SMALL + bytes(-len(SMALL) % 4), "<u4").tolist()
C_FILES = {
    "xxd": f"unsigned char m_tfl[] = {{\n  {listing(SMALL)}\n}};\nunsigned int m_tfl_len = {len(SMALL)};\n",
    "bare": f"  {listing(SMALL)}\n",
    "decimal": f"alignas(16) const unsigned char m[{len(SMALL)}] = {{{listing(SMALL, '{}', ',')},}};",
    "signed": f"const int8_t m[]={{{listing(np.frombuffer(SMALL, np.int8).tolist(), '(int8_t){}')}}};",
    "windows": "\ufeff#pragma once\r\nstatic const uint8_t m[] DATA_ALIGN = {\r\n"
    + listing(SMALL, "0X{:02X}u", ",\r\n")
    + "};",
    "attribute": f'const uint8_t m[] __attribute__((section(".model"))) = {{{listing(SMALL)}}};',
    "comments": "// old[] = {1,\n/* int a[] = { */ int b[] = {1, 2};\nchar m[] = {"
    + listing(SMALL, between=", // 7,\n")
    + "};",
    "object": f"constexpr std::array<uint8_t, {len(SMALL)}> m{{{{{listing(SMALL)}}}}};",
    "strings": 'const char m[] =\n  "'
    + listing(SMALL[:9], "\\{:03o}", "")
    + '"\n  "'
    + listing(SMALL[9:], "\\x{:02x}", "")
    + '";',
    "words": f"const uint32_t m[] = {{{listing(WORDS, '0x{:08x}')}}};",
}
FILES = {
    "task": b"\0\0" + zipped({"TF_LITE_PREFILL_DECODE": SMALL, "METADATA": b""}),
    "apk": zipped(
        {"classes.dex": b"dex\n035\0", "assets/": b"", "assets/m.bin": SMALL}, zipfile.ZIP_DEFLATED
    ),
    "nested": zipped({"assets/hands.task": zipped({"palm.tflite": SMALL})}),
    "litertlm": bundle((5, None, b"proto"), (3, "tf_lite_prefill_decode", SMALL)),
    **{name: text.encode() for name, text in C_FILES.items()},
}


@pytest.mark.parametrize("name", FILES)
def test_a_container_gives_its_model_and_takes_another(name, tmp_path):
    model = read_model(saved(tmp_path, name, FILES[name]))
    assert bytes(model.source) == bytes(read_model(FILES[name]).source) == SMALL
    ending = ".cc" if name in C_FILES else ".out"
    repacked = read_model(model.origin.packed(LARGE, Path(f"new{ending}")))
    assert (bytes(repacked.source), repacked.origin.name) == (LARGE, model.origin.name)
    assert model.origin.packed(LARGE, Path("new.tflite")) == LARGE


def test_repacking_keeps_the_rest(tmp_path):
    path = saved(tmp_path, "m.litertlm", TWO_MODELS)
    saved(tmp_path, "m.litertlm.new", read_model(f"{path}:embedder").origin.packed(LARGE, path))
    other = read_model(f"{path}.new:PREFILL_DECODE")
    assert bytes(other.source) == LARGE
    assert [bytes(each.read()) for each in other.origin.beside(Content.HUGGING_FACE)] == [TOKENIZER]

    packed = read_model(FILES["task"]).origin.packed(LARGE, Path("m.task"))
    assert zipfile.ZipFile(io.BytesIO(packed)).namelist() == ["TF_LITE_PREFILL_DECODE", "METADATA"]
    assert packed.index(LARGE) % 16 == 0
    assert f"m_tfl_len = {len(LARGE)};".encode() in read_model(FILES["xxd"]).origin.packed(LARGE, Path("m.c"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
@pytest.mark.parametrize(("name", "language"), [("2 my-model.c", "c"), ("m.h", "c")])
def test_a_c_array_compiles_and_reads_back(name, language, tmp_path):
    path = saved(tmp_path, name, read_model(SMALL).origin.packed(SMALL, Path(name)))
    subprocess.run(
        ["gcc", "-x", language, "-std=c11", "-fsyntax-only", path], check=True, capture_output=True
    )
    assert bytes(read_model(path).source) == SMALL


def test_several_models_are_listed_and_chosen_by_name(tmp_path):
    path = saved(tmp_path, "m.litertlm", TWO_MODELS)
    assert (
        "choose one as FILE:NAME from 'tf_lite_embedder', 'tf_lite_prefill_decode'"
        in run_cli("run", path).error
    )
    assert "did you mean tf_lite_embedder" in run_cli("run", f"{path}:tf_lite_embeder").error
    listed = run_cli("inspect", path, "--json").json["container"]
    assert [(each["name"], each["bytes"]) for each in listed["models"]] == [
        ("tf_lite_embedder", len(SMALL)),
        ("tf_lite_prefill_decode", len(LARGE)),
    ]
    assert "holds 2 models" in run_cli("inspect", path).stdout
    for command in ("inspect", "run", "report", "compare"):
        assert run_cli(command, f"{path}:embedder").status == 0
    assert "one of the inputs" in run_cli("report", f"{path}:embedder", "--output", path).error


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TWO_MODELS[:40], "header .* is damaged or cut short"),
        (TWO_MODELS[:40000], "cut short: its section"),
        (FILES["apk"][:-30], "the zip is damaged"),
        (C_FILES["xxd"][:300].encode(), "m_tfl is cut short at line 2"),
        (C_FILES["xxd"].replace("\n}", ",\n\n0xzz\n}").encode(), "line 4 has '0xzz'"),
        (C_FILES["xxd"].replace("\n}", ", 256}").encode(), "line 2 has '256'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_container_names_the_cause(content, words):
    with pytest.raises(ModelError, match=words):
        read_model(content)


@pytest.mark.parametrize("name", ["task", "apk", "litertlm", "xxd"])
def test_random_damage_is_a_model_or_an_error(name):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        content = bytearray(FILES[name])
        content[rng.integers(min(len(content), 700))] = rng.integers(256)
        try:
            outcomes.add(len(read_model(content).subgraphs))
        except ModelError:
            outcomes.add(None)
    assert outcomes == {1, None}


def test_a_model_from_standard_input():
    code = "from tfemu.cli.main import main; main(['inspect', '-'])"
    done = subprocess.run([sys.executable, "-c", code], input=FILES["xxd"], capture_output=True, check=True)
    assert b"1 operator" in done.stdout


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_named_pipe_can_be_opened_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(SMALL,), daemon=True).start()
    assert [bytes(read_model(tmp_path / "pipe").source) for _ in range(2)] == [SMALL] * 2


WEIGHTS = bytes(8) + np.array([1, 2], np.float32).tobytes()


def with_external_weights(group, offset=8):
    model = schema.ModelT.InitFromPackedBuf(SMALL)
    (tensor,) = (each for each in model.subgraphs[0].tensors if model.buffers[each.buffer].data is not None)
    tensor.buffer, tensor.externalBuffer = 0, 0x80000001
    model.externalBufferGroups = [schema.ExternalBufferGroupT()]
    model.externalBufferGroups[0].name = group
    model.externalBuffers = [buffer := schema.ExternalBufferT()]
    buffer.id, buffer.offset, buffer.length, buffer.packing = 0x80000001, offset, 8, "unpacked"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def added_to_zeros(**source):
    interpreter = tfemu.Interpreter(**source, backends=["numpy"])
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.zeros(2, np.float32))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()


@pytest.mark.parametrize("group", ["w.bin", "/elsewhere/w.bin", "../w.bin", "C:\\models\\w.bin"])
def test_weights_are_read_from_beside_the_model(group, tmp_path):
    saved(tmp_path, "w.bin", WEIGHTS)
    path = saved(tmp_path, "m.tflite", with_external_weights(group))
    assert added_to_zeros(model_path=path) == [1, 2]
    assert added_to_zeros(model_content=bytes(stored_content(read_model(path)))) == [1, 2]


def test_weights_are_read_from_the_bundle():
    content = bundle((3, "main", with_external_weights("tflite_weights")), (7, "main", WEIGHTS))
    assert added_to_zeros(model_content=content) == [1, 2]


def test_missing_weights_name_the_cause(tmp_path):
    saved(tmp_path, "w.bin", WEIGHTS)
    (tmp_path / "inner").mkdir()
    for source, words in [
        (with_external_weights("w.bin"), "give the model's path"),
        (saved(tmp_path / "inner", "m.tflite", with_external_weights("../w.bin")), "not beside the model"),
        (saved(tmp_path, "m.tflite", with_external_weights("w.bin", 12)), "ends at byte 20 of 'w.bin'"),
    ]:
        with pytest.raises(ModelError, match=words):
            read_model(source)
