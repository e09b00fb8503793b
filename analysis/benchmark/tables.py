"""A benchmark's result as tables, for the terminal and for Markdown, and as a Chrome trace."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeAlias

from tfemu.analysis.text import counted, markdown, markdown_table

Record: TypeAlias = dict[str, Any]

_UNKNOWN = "-"
_SLOWEST_LAYERS = 10
_OPERATORS_NAMED = 3


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many come before the numbers."""

    @property
    def number_columns(self) -> range:
        return range(self.text_columns, len(self.columns))


def conditions(result: Record) -> str:
    machine = result["machine"]
    parts = [machine["cpu"], f"{machine['cores']} cores", machine["instruction_set"]]
    parts += [counted(result["threads"], "thread"), result["target"] and f"target {result['target']}"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{', '.join(filter(None, parts))}; {versions}"


def failures(result: Record) -> Iterator[str]:
    for model in result["models"]:
        for row in model["latency"] + (model["batch"] or []):
            if "failure" in row:
                work = f"a batch of {row['size']} for " if "size" in row else ""
                yield f"{row['engine']} did not run {work}{_name(model)}: {row['failure']}"
        for signature in model["signatures"]:
            for row in filter(lambda row: "failure" in row, signature["latency"]):
                yield f"{row['engine']} did not run {signature['key']} of {_name(model)}: {row['failure']}"


def percentiles(model: Record) -> Table:
    timed = _succeeded(model["latency"])
    peers, keys = list(timed[0]["ratios"]), ("min", "p50", "p90", "p99", "cpu")
    rows = [
        [
            row["engine"],
            f"{row['runs']:,}",
            *(_figure(row[f"{key}_ms"]) for key in keys),
            *(_figure(row["ratios"][peer], 2) if row["ratios"] else "" for peer in peers),
        ]
        for row in timed
    ]
    columns = ["engine", "runs", *keys, *(f"/ {peer}" for peer in peers)]
    return Table(f"{_name(model)}: latency in ms", columns, rows)


def layers(model: Record, everything: bool) -> Table:
    shown, total = model["layers"], sum(layer["ms"] for layer in model["layers"])
    title = f"{_name(model)}: {counted(len(shown), 'layer')}, {_figure(total)} ms when run apart"
    if not everything and len(shown) > _SLOWEST_LAYERS:
        shown = sorted(shown, key=lambda layer: -layer["ms"])[:_SLOWEST_LAYERS]
        title += f"; the slowest {_SLOWEST_LAYERS}"
    rows = [
        [
            _operators(layer),
            layer["layer"],
            layer["engine"],
            layer["output"] or "",
            _figure(layer["ms"]),
            f"{layer['ms'] / total:.1%}",
            *((f"{layer['macs']:,}", _figure(layer["gmacs_per_s"])) if layer["macs"] else ("", "")),
        ]
        for layer in shown
    ]
    return Table(title, ["operators", "layer", "engine", "output", "ms", "share", "MACs", "GMAC/s"], rows, 4)


def medians(models: Sequence[Record]) -> Table:
    """Return a row for each model: every engine's median, then each ratio of tfemu to a peer."""
    timed = [_succeeded(model["latency"]) for model in models]
    times = [{row["engine"]: row["p50_ms"] for row in rows} for rows in timed]
    ratios = [
        {f"{row['engine']} / {peer}": ratio for row in rows for peer, ratio in row["ratios"].items()}
        for rows in timed
    ]
    engines, pairs = (list(dict.fromkeys(key for row in rows for key in row)) for rows in (times, ratios))
    rows = [
        [_name(model), *(_figure(ms.get(e)) for e in engines), *(_figure(ratio.get(p), 2) for p in pairs)]
        for model, ms, ratio in zip(models, times, ratios, strict=True)
    ]
    if len(models) > 1 and pairs:
        means = (geometric_mean(row[pair] for row in ratios if pair in row) for pair in pairs)
        rows.append(["geometric mean", *[""] * len(engines), *(_figure(mean, 2) for mean in means)])
    return Table("Median latency in ms, and time ratios", ["model", *engines, *pairs], rows)


def costs(models: Sequence[Record]) -> list[Table]:
    """Return a table for each of the other measurements that were taken."""
    tables = _signatures(models), _startup(models), _memory(models), _soak(models), _batch(models)
    return [table for table in tables if table.rows]


def to_markdown(result: Record, with_layers: bool) -> str:
    models = result["models"]
    tables = [medians(models), *costs(models), *(layers(model, True) for model in models if with_layers)]
    paragraphs = [
        markdown(conditions(result)),
        *map(_markdown_table, tables),
        *map(markdown, failures(result)),
    ]
    return "\n\n".join(paragraphs)


def chrome_trace(result: Record) -> Record:
    """Return a process for each model, in which the layers' median times lie end to end."""
    events: list[Record] = []
    for number, model in enumerate(result["models"], 1):
        place, start = {"pid": number, "tid": 1}, 0.0
        events.append({"name": "process_name", "ph": "M", **place, "args": {"name": _name(model)}})
        for layer in model["layers"]:
            span = {"ph": "X", **place, "ts": start, "dur": 1e3 * layer["ms"]}
            events.append({"name": layer["layer"], "cat": layer["engine"], **span, "args": layer})
            start += span["dur"]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _signatures(models: Sequence[Record]) -> Table:
    timed = [
        (model, signature, row)
        for model in models
        for signature in model["signatures"]
        for row in _succeeded(signature["latency"])
    ]
    peers = list(dict.fromkeys(peer for *_, row in timed for peer in row["ratios"]))
    rows = [
        [
            *(_name(model), signature["key"], row["engine"]),
            *(_figure(row["p50_ms"]), _figure(row["tokens_per_s"])),
            *(_figure(row["ratios"].get(peer), 2) if row["ratios"] else "" for peer in peers),
        ]
        for model, signature, row in timed
    ]
    columns = ["model", "signature", "engine", "ms", "tokens/s", *(f"/ {peer}" for peer in peers)]
    return Table("Signatures, without copying inputs and outputs", columns, rows, 3)


def _startup(models: Sequence[Record]) -> Table:
    rows = []
    for model in models:
        if starts := model["startup"]:
            times = (starts[kind][key] for kind in ("cold", "cached") for key in ("ready_ms", "ready_cpu_ms"))
            rows.append([_name(model), *(f"{ms:,.0f}" for ms in (starts["cached"]["import_ms"], *times))])
    return Table("Start-up in ms", ["model", "import", "cold", "cold cpu", "cached", "cached cpu"], rows)


def _memory(models: Sequence[Record]) -> Table:
    columns, rows = ["model", "arena", "scratch"], []
    if models[0]["startup"]:
        columns += ["after import", "resident", "peak", "peak when cold"]
    for model in models:
        sizes = [model["arena_bytes"], model["scratch_bytes"]]
        if starts := model["startup"]:
            sizes += [starts["cached"][key] for key in ("import_bytes", "resident_bytes", "peak_bytes")]
            sizes.append(starts["cold"]["peak_bytes"])
        rows.append([_name(model), *map(_megabytes, sizes)])
    return Table("Memory in MB", columns, rows)


def _soak(models: Sequence[Record]) -> Table:
    rows = []
    for model in models:
        if soak := model["soak"]:
            first, *_, last = soak["resident_bytes"]
            rows.append(
                [_name(model), f"{soak['invokes']:,}", *map(_megabytes, (first, last, soak["growth_bytes"]))]
            )
    return Table(
        "Resident memory in MB over many invokes", ["model", "invokes", "first", "last", "growth"], rows
    )


def _batch(models: Sequence[Record]) -> Table:
    rows = [
        [
            _name(model),
            row["engine"],
            str(row["size"]),
            *(_figure(row[kind]["p50_ms"]) for kind in ("one", "batch")),
            _figure(row["ratio"]),
        ]
        for model in models
        for row in _succeeded(model["batch"] or [])
    ]
    return Table("A batch against one, in ms", ["model", "engine", "size", "one", "batch", "ratio"], rows, 2)


def _markdown_table(table: Table) -> str:
    return f"**{markdown(table.title)}**\n\n{markdown_table(table.columns, table.rows, table.number_columns)}"


def _succeeded(rows: Sequence[Record]) -> list[Record]:
    return [row for row in rows if "failure" not in row]


def _name(model: Record) -> str:
    return PurePath(model["model"]).stem


def _operators(layer: Record) -> str:
    names = [f"{operator['index']} {operator['op']}" for operator in layer["operators"]]
    others = len(names) - _OPERATORS_NAMED
    return ", ".join(names[:_OPERATORS_NAMED]) + (f" and {others} more" if others > 0 else "")


def _figure(value: float | None, digits: int = 3) -> str:
    """Round to significant digits, but never write an exponent."""
    if value is None:
        return _UNKNOWN
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def _megabytes(size: int | None) -> str:
    return _UNKNOWN if size is None else _figure(size / 1e6) if size else "0"
