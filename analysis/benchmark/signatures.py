"""Timing each of a model's signatures, and a language model's in tokens a second."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tfemu.analysis.benchmark.latency import latency_rows, race
from tfemu.analysis.benchmark.workload import Backends, Engine, Inference, Workload, engine_name
from tfemu.analysis.generation.calling import call_in_place
from tfemu.analysis.generation.language import TokenSignature, find_language_model
from tfemu.errors import InputError
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs import random_inputs
from tfemu.parsers.model import Array, Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.fallback.litert_model import FallbackJob, LiteRTModel, Rejected
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.targeting import settings_for


def time_signatures(
    workload: Workload, orders: Sequence[Backends], peers: Sequence[Kernels], seconds: float
) -> list[dict[str, Any]]:
    """A call is the run alone, since an application leaves a cache where it is between calls."""
    model = read_model(workload.path)
    if len(model.signatures) < 2:
        return []
    with_tokens: dict[str, TokenSignature] = {}
    with suppress(InputError):
        language = find_language_model(model)
        with_tokens = {each.key: each for each in (language.decode, *language.prefills)}
    sessions = {order: _session(workload, model, order) for order in orders}
    found = []
    for signature in model.signatures:
        number, takes = signature.subgraph, with_tokens.get(signature.key)
        if takes:
            arrays = takes.arrays([n % language.vocabulary for n in range(takes.length)], 0, {})
        else:
            arrays = list(workload.inputs if number == 0 else random_inputs(model, 0, signature.key))
        started: dict[Engine, Inference] = {
            o: _on_tfemu(each, number, arrays) for o, each in sessions.items()
        }
        failures = []
        for peer in peers:
            try:
                started[peer] = _on_litert(peer, model, number, arrays, workload.threads)
            except Rejected as error:
                failures.append({"engine": engine_name(peer), "failure": f"LiteRT {error}"})
        rows = latency_rows(race(started, seconds), peers)
        for row in rows:
            row["tokens_per_s"] = takes.length * 1e3 / row["p50_ms"] if takes else None
        found.append(
            {"key": signature.key, "tokens": takes.length if takes else None, "latency": rows + failures}
        )
    return found


def _session(workload: Workload, model: Model, backends: Backends) -> Session:
    base = Settings(backends, workload.threads, workload.fallback == "auto", overwrite_inputs=True)
    return Session(model, settings_for(model, workload.target, base=base))


def _on_tfemu(session: Session, number: int, arrays: Sequence[Array]) -> Inference:
    call_in_place(session, number, arrays)
    return partial(session.link(number, [array.shape for array in arrays]).run, session)


def _on_litert(
    kernels: Kernels, model: Model, number: int, arrays: Sequence[Array], threads: int
) -> Inference:
    subgraph = model.subgraphs[number]
    job = FallbackJob(number, dict(zip(subgraph.inputs, arrays, strict=True)), subgraph.outputs)
    litert = LiteRTModel(bytes(stored_content(model)), kernels, threads=threads)
    litert.prove(job, invoke=True)
    litert.run(job)
    return partial(litert.run_again, number)
