import io
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.comparison.faults import network, save_model
from tests.analysis.comparison.test_sides import swapping
from tests.analysis.generation.models import CAPACITY, HEAD, WORDS, expected_logits, greedy, language_model
from tests.support.cli import run_cli
from tfemu.analysis.comparison import engines
from tfemu.analysis.generation import calling
from tfemu.analysis.generation.language import find_language_model
from tfemu.parsers.writer import write_model

PROMPT = [3, 1, 4, 1, 5, 9, 2]
TOKENS = ",".join(map(str, PROMPT))


@pytest.fixture
def path(tmp_path):
    return save_model(tmp_path, language_model())


def on_numpy(command, *arguments):
    return run_cli(command, *arguments, "--backends", "numpy", "--json")


@pytest.mark.parametrize(
    ("prefills", "mask_type", "backends"),
    [((4,), np.float32, "jit,numpy"), ((2, 8), bool, "numpy"), ((), np.float32, "numpy")],
)
def test_decoding_with_the_cache_gives_what_the_whole_sequence_does(tmp_path, prefills, mask_type, backends):
    path, saved = save_model(tmp_path, language_model(prefills, mask_type)), tmp_path / "out.npz"
    data = run_cli(
        "run", path, "--tokens", TOKENS, "--steps", 5, "--backends", backends, "-o", saved, "--json"
    ).json
    assert (data["tokens"], data["ending"], data["text"]) == (greedy(PROMPT, 5), "steps", None)
    right = [expected_logits(PROMPT + data["tokens"][:count]) for count in range(5)]
    np.testing.assert_allclose(np.load(saved)["logits"], right, atol=1e-4)


@pytest.mark.parametrize(
    ("length", "calls"),
    [
        (1, [("decode", 0)]),
        (3, [("prefill_2", 0), ("decode", 2)]),
        (6, [("prefill_8", 0), ("decode", 5)]),
        (14, [("prefill_8", 0), ("prefill_2", 8), ("prefill_2", 10), ("prefill_2", 12), ("decode", 13)]),
    ],
)
def test_the_shortest_prefill_that_fits_the_prompt_and_the_cache(length, calls):
    planned = find_language_model(language_model((8, 2))).calls(length)
    assert [(call.signature.key, call.start) for call in planned if call.start < length] == calls


def test_decoding_ends_with_the_cache(path):
    data = on_numpy("run", path, "--tokens", TOKENS, "--steps", 99).json
    assert (data["tokens"], data["ending"]) == (greedy(PROMPT, CAPACITY - len(PROMPT) + 1), "full cache")


def hugging_face(special):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(WORDS, range(99), strict=False)), "a")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(special)
    return tokenizer.to_str().encode()


def bundle(folder, tokenizer):
    with zipfile.ZipFile(folder / "model.task", "w") as archive:
        archive.writestr("TF_LITE_PREFILL_DECODE", write_model(language_model()))
        archive.writestr("TOKENIZER_MODEL", tokenizer)
    return folder / "model.task"


def test_a_prompt_goes_through_the_bundles_tokenizer_up_to_a_stop_token(tmp_path):
    answer = greedy(PROMPT, 4)
    answer = answer[: answer.index(answer[-1]) + 1]
    path, text = bundle(tmp_path, hugging_face([WORDS[answer[-1]]])), " ".join(WORDS[n] for n in PROMPT)
    data = on_numpy("run", path, "--prompt", text).json
    assert (data["prompt"], data["tokens"], data["ending"]) == (PROMPT, answer, "stop token")
    assert data["text"] in run_cli("run", path, "--prompt", text, "--backends", "numpy").stdout
    assert data["text"] == " ".join(WORDS[n] for n in answer)


def test_a_sentencepiece_model_beside_a_bare_file(tmp_path, path):
    library, written = pytest.importorskip("sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(["abcd efgh"]),
        model_writer=written,
        model_type="char",
        vocab_size=12,
        minloglevel=2,
    )
    (tmp_path / "t.model").write_bytes(written.getvalue())
    data = on_numpy("run", path, "--prompt", "bad", "--tokenizer", tmp_path / "t.model", "--steps", 1).json
    prompt = library.SentencePieceProcessor(model_proto=written.getvalue()).encode("bad", add_bos=True)
    assert (data["prompt"], data["tokens"]) == (prompt, greedy(prompt, 1))


def test_only_text_needs_the_library(tmp_path, monkeypatch):
    path = bundle(tmp_path, b"{}")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install 'tfemu[text]'" in on_numpy("run", path, "--prompt", "a").error
    assert on_numpy("run", path, "--tokens", "[3, 1]", "--steps", 1).json["tokens"] == greedy([3, 1], 1)


@pytest.mark.parametrize("command", ["run", "compare"])
@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (language_model(), ["--tokens", "12"], "there is no token 12: the model has 0 to 11"),
        (language_model(), ["--tokens", ""], "the prompt has no tokens"),
        (language_model(), ["--tokens", "a b"], "takes whole numbers"),
        (language_model(), ["--tokens", "1," * 15], "has 15 tokens, and the cache holds 14"),
        (language_model(), ["--prompt", "a"], "without a tokenizer"),
        (language_model(), ["--prompt", "a", "--tokens", "1"], "not both"),
        (language_model(), ["--tokens", "1", "--signature", "decode"], "--signature cannot go with --tokens"),
        (language_model(spare_input="embeddings"), ["--tokens", "1"], "what goes into input 'embeddings'"),
        (network(), ["--tokens", "1"], "needs a signature named 'decode'"),
    ],
)
def test_bad_prompts(tmp_path, command, model, flags, message):
    assert message in on_numpy(command, save_model(tmp_path, model), *flags).error


def test_a_damaged_tokenizer(tmp_path):
    pytest.importorskip("tokenizers")
    assert "the tokenizer is neither" in on_numpy("run", bundle(tmp_path, b"{"), "--prompt", "a").error


def test_sound_sides_agree_on_every_token(tmp_path, path):
    pages = [word for suffix in ("html", "csv") for word in ("-o", tmp_path / f"out.{suffix}")]
    data = on_numpy("compare", path, "--tokens", TOKENS, "--steps", 4, *pages).json
    assert (data["passed"], data["agreement"], data["first_fault"]) == (True, 1, None)
    assert [step["expected"] for step in data["steps"]] == greedy(PROMPT, 4)
    assert data["max_divergence"] < 1e-9
    assert data["examined"][0] == "tokens 0 to 3 (prefill_4)"
    assert data["examined"][1].endswith("(decode)")


def miscompute(monkeypatch, change):
    """Give the numpy side a fault, in its ordinary runs and in the examination."""
    real = engines.Session

    def session(model, settings):
        return real(replace(model, subgraphs=tuple(map(change, model.subgraphs))), settings)

    for module in engines, calling:
        monkeypatch.setattr(module, "Session", session)


@pytest.mark.parametrize(
    ("length", "old", "new", "token", "index"),
    [(4, "ADD", "SUB", 0, 3), (1, "MUL", "DIV", 6, 7)],
)
def test_the_first_token_and_operator_at_fault(path, monkeypatch, length, old, new, token, index):
    miscompute(
        monkeypatch, swapping(old, new, lambda graph, op: graph.tensors[op.outputs[0]].shape[0] == length)
    )
    data = on_numpy("compare", path, "--tokens", TOKENS, "--steps", 4).json
    assert [data["first_fault"][key] for key in ("token", "index", "op")] == [token, index, old]
    # The faulty side's own choices lead nowhere: it is given the other's.
    assert [step["expected"] for step in data["steps"]] == greedy(PROMPT, 4)
    assert (data["passed"], data["max_divergence"] > 0.1) == (False, True)


def test_the_divergence_from_a_twin(tmp_path, path):
    twin = save_model(tmp_path, language_model(head=HEAD * np.float32(0.9)), "twin.tflite")
    flags = "--tokens", TOKENS, "--steps", 1, "--against", twin
    data, logits = on_numpy("compare", path, *flags).json, expected_logits(PROMPT)
    ours, theirs = (np.exp(each) / np.exp(each).sum() for each in (logits, 0.9 * logits))
    assert data["mean_divergence"] == pytest.approx(theirs @ np.log(theirs / ours), rel=1e-3)
    outcome = run_cli("compare", path, *flags, "--atol", 0.01, "--backends", "numpy")
    assert (data["passed"], outcome.status) == (True, 1)
    assert "The top choices agree for 1 of 1 token." in outcome.stdout


def test_bench_times_each_signature_in_tokens(path):
    flags = "--seconds", 0, "--no-startup", "--peers", "xnnpack"
    (model,) = on_numpy("bench", path, *flags).json["models"]
    assert [(each["key"], each["tokens"]) for each in model["signatures"]] == [
        ("prefill_4", 4),
        ("decode", 1),
    ]
    ours, peer = model["signatures"][0]["latency"]
    assert (ours["tokens_per_s"], peer["engine"]) == (pytest.approx(4e3 / ours["p50_ms"]), "XNNPACK")
