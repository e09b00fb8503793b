"""From a model and a target to a fixed model that is proved equal."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfemu.analysis.fixing.arena import for_the_arena
from tfemu.analysis.fixing.improving import Improver, Site, Version, merged
from tfemu.analysis.fixing.obstacles import interface_notes, obstacles
from tfemu.analysis.fixing.proof import Call, Claim, Proof, prove
from tfemu.analysis.fixing.result import FixResult, PatchTally
from tfemu.analysis.report.build import report
from tfemu.delegate.rewrites.core.rewrite import Kind
from tfemu.delegate.targets import TargetLike, find_target
from tfemu.errors import InputError, Unsupported
from tfemu.limits import within_memory
from tfemu.parsers.appended import appended_files
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.containers.origin import Origin
from tfemu.parsers.content import stored_content
from tfemu.parsers.inputs import Preprocessing, Sources, prepare_samples
from tfemu.parsers.inputs.ports import entry_subgraph, find_signature, input_ports, output_ports
from tfemu.parsers.model import Model, Shape
from tfemu.parsers.names import match
from tfemu.parsers.reader import ModelSource, read_model
from tfemu.parsers.writer import write_model

# These hold numbers of tensors or operators, and a runtime that trusted them would go wrong.
_NUMBERED_METADATA = {
    "OfflineMemoryAllocation": "a fix for tflite-micro writes a new plan where one pays",
    "model_control_dependencies": "the operators are stored in an order that meets them",
}


@within_memory()
def fix(
    model: ModelSource,
    target: TargetLike,
    allow: str | Iterable[str] = (),
    *,
    inputs: Sources = None,
    signature: str | None = None,
    preprocessing: Preprocessing | None = None,
    seed: int = 0,
) -> FixResult:
    """Rewrite a model, given as a path or bytes, so that a target takes more of it. Nothing is written.

    target: a name, or the path of a TOML file.
    allow: "rounding" and "interface" admit those classes of rewrites besides the exact ones.
    inputs: your own, for the proof. They are for `signature`, or for the main subgraph.
    """
    found, allowed, original = find_target(target), _classes(allow), read_model(model)
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}")
    check_not_compiled(original)
    appended_files(original)  # A damaged zip must stop us now, or its files would be lost.
    own = _own_calls(original, inputs, signature, preprocessing)
    improver = Improver(found, allowed, seed, _input_shapes(original, own, signature))
    version = improver.improve(original)

    fixed, proof, notes = original, Proof(), list[str]()
    if version.changes:
        fixed = read_model(write_model(without_stale_metadata(version.model, original, notes)))
    fixed, for_memory = for_the_arena(fixed, found)
    if for_memory:
        fixed = read_model(write_model(fixed))
    if version.changes or for_memory:
        proof = _proof(Claim(original, fixed, version.duties, version.rounds), version, own, seed)
    remaining = obstacles(version, improver)
    notes += interface_notes(version, improver) if remaining else []
    if version.duties and original.origin and original.origin.steps:
        notes.append(
            "The application's code opens a bare model, so give the output a name that ends in .tflite."
        )
    tally = Counter(
        "on_every_code" if each.every_code else "on_samples" if each.runs else "only_in_the_model"
        for each in version.checks
    )
    return FixResult(
        model=Path(model).name if isinstance(model, str | os.PathLike) else "model",
        before=report(original, [found]).targets[0],
        after=report(fixed, [found]).targets[0],
        changes=[*merged(version.changes), *for_memory],
        remaining=remaining,
        proof=proof,
        patches=PatchTally(**tally),
        notes=notes,
        duties=version.duties,
        origin=original.origin or Origin(None),
        _content=bytes(stored_content(fixed)),
    )


def check_not_compiled(model: Model) -> None:
    for subgraph in model.subgraphs:
        if compiled := next(filter(None, map(compiled_for, subgraph.operators)), None):
            raise Unsupported(compiled)


def _classes(allow: str | Iterable[str]) -> frozenset[Kind]:
    words = [allow] if isinstance(allow, str) else allow
    names = (name for word in words for name in str(word).replace(",", " ").split())
    return frozenset(Kind(match(name, [kind.value for kind in Kind], "class of rewrites")) for name in names)


def _own_calls(
    model: Model, inputs: Sources, key: str | None, preprocessing: Preprocessing | None
) -> list[Call]:
    chosen = find_signature(model, key)
    if inputs is None:
        return []
    names = [port.name for port in input_ports(model, key)]
    prepared = prepare_samples(model, inputs, preprocessing, signature=key)
    return [
        (chosen.key if chosen else None, dict(zip(names, sample.arrays, strict=True))) for sample in prepared
    ]


def _input_shapes(model: Model, own: Sequence[Call], key: str | None) -> dict[Site, Shape]:
    arrays = own[0][1].values() if own else ()
    return {(entry_subgraph(model, key), position): array.shape for position, array in enumerate(arrays)}


def without_stale_metadata(model: Model, original: Model, notes: list[str]) -> Model:
    for name in sorted(_NUMBERED_METADATA.keys() & model.metadata.keys()):
        notes.append(
            f"The metadata {name} numbered the old tensors or operators, so it is left out; "
            f"{_NUMBERED_METADATA[name]}."
        )
    if "TFLITE_METADATA" in model.metadata and _edges(model) != _edges(original):
        notes.append("TFLITE_METADATA is kept as it was, and still describes the old inputs and outputs.")
    return replace(
        model,
        metadata={name: data for name, data in model.metadata.items() if name not in _NUMBERED_METADATA},
    )


def _edges(model: Model) -> list[tuple[str, str]]:
    return [(port.name, port.tensor.type_name) for port in (*input_ports(model), *output_ports(model))]


def _proof(claim: Claim, version: Version, own: Sequence[Call], seed: int) -> Proof:
    """A model that cannot run here, for a custom operator say, is proved only if each of its patches is."""
    proof = prove(claim, own, seed)
    is_by_patches = all(each.runs for each in version.checks) and all(
        each.op or each.rewrites == ("refresh-shapes",) for each in version.changes
    )
    if proof.not_run and not proof.failure and not is_by_patches:
        return replace(
            proof,
            failure=f"a change can be checked only in the whole model, which does not run: {proof.not_run}",
        )
    return proof
