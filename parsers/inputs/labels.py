"""Class names, from the model's appended files or from a label file in any of its usual forms."""

import ast
import csv
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfemu.errors import InputError, ModelError
from tfemu.parsers.appended import appended_files
from tfemu.parsers.inputs.arrays import read_file
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.inputs.text import decode
from tfemu.parsers.model import Model

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=|]\s*|[.)]?\s+)(\S.*)")
_SYNSET = re.compile(r"^n\d{8}[\s,]+(?=\S)")
_NAME_COLUMNS = ("display_name", "class_name", "name", "label", "class", "category", "description")
_NUMBER_COLUMNS = ("index", "id", "class_id", "idx", "number", "class", "label", "")
_HEADINGS = {*_NAME_COLUMNS, "labels", "names", "classes", "categories"}
_ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt")
BACKGROUND_NAMES = {"background", "__background__", "???", "dummy", "unlabeled"}
_PLACEHOLDERS = {"", "n/a", *BACKGROUND_NAMES}


@dataclass(frozen=True)
class Labels:
    names: Mapping[int, str]
    origin: str
    """Where they came from, and any adjustment made to them."""

    def __getitem__(self, index: int) -> str:
        return self.names.get(index) or f"class {index}"


def read_labels(path: Path, classes: int | None = None) -> Labels:
    """Read a label file, and check it against the number of classes if that is known.

    Names with commas between them may stand in place of the file's name.
    """
    if "," in path.name and path == Path(path.stem) and not os.path.exists(path):  # noqa: PTH110 (may be long)
        return _labels(path.name.encode(), "--labels", classes)
    return _labels(read_file(path), str(path), classes)


def model_labels(model: Model, port: Port, classes: int | None = None) -> Labels | None:
    """Return the labels in the model's zip: those its metadata names, or else a label file that fits."""
    try:
        files = appended_files(model)
    except ModelError:
        return None  # TFLite ignores the zip, so damage to it earns only a warning.
    named = port.metadata.label_file
    likely = [name for name in files if "label" in name.lower() or name in _ULTRALYTICS_FILES]
    for name in [named] if named in files else likely:
        try:
            return _labels(files[name], f"{name} in the model", classes)
        except InputError:
            continue  # The user did not ask for this file, and results are still of use without names.
    return None


def _labels(data: bytes, origin: str, classes: int | None) -> Labels:
    try:
        names, remark = _fitted(_parse(decode(data), classes), classes)
    except (InputError, csv.Error) as error:
        raise InputError(f"cannot use the labels in {origin}: {error}") from error
    return Labels({number: " ".join(name.split()) for number, name in names.items()}, origin + remark)


def _parse(text: str, classes: int | None) -> dict[int, str]:
    if re.search(r"(?m)^\s*item\s*:?\s*\{", text):
        return _from_label_map(text)
    if (literal := _literal(text)) is not None:
        return _from_literal(literal)
    lines = [_unquoted(line.strip().rstrip(",;\t ")) for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    return _from_table(filled) or _from_numbered(filled) or dict(enumerate(_from_lines(lines, classes)))


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _from_label_map(text: str) -> dict[int, str]:
    """Read the Object Detection API's `item { id: 1 name: "cat" }`. Its models count from 0, not 1."""
    names = {}
    for item in re.split(r"\bitem\s*:?\s*\{", text)[1:]:
        number = re.search(r"\bid\s*:\s*(\d{1,9})", item)
        found = [re.search(rf"""\b{key}\s*:\s*(["'])(.*?)\1""", item) for key in ("display_name", "name")]
        name = found[0] or found[1]
        if not number or not name:
            raise InputError(f"the item {item.strip()[:40]!r} lacks an id or a name")
        names[int(number[1])] = name[2]
    first = 0 if 0 in names else 1
    return {number - first: name for number, name in names.items()}


def _literal(text: str) -> object:
    if not text.lstrip().startswith(("[", "{")):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    if re.match(r"""\s*[\[{]\s*["'\d]""", text):
        raise InputError("it starts like JSON, but is not valid JSON")
    return None


def _from_literal(data: object) -> dict[int, str]:
    """Read a list of names, or a dictionary from number to name or from name to number."""
    if isinstance(data, dict):
        data = next((data[key] for key in ("id2label", "labels", "names", "classes") if key in data), data)
    if isinstance(data, list):
        data = dict(enumerate(data))
    if isinstance(data, dict) and all(isinstance(number, int) for number in data.values()):
        data = {number: name for name, number in data.items()} if "0" not in map(str, data) else data
    if not isinstance(data, dict) or not all(str(key).isdecimal() for key in data):
        raise InputError("it is neither a list of names nor a table of numbers and names")
    # Keras's ImageNet index pairs each name with its WordNet number.
    names = {int(key): name[-1] if isinstance(name, list) and name else name for key, name in data.items()}
    if not all(isinstance(name, str | int) for name in names.values()):
        raise InputError("its entries are not names")
    return {number: str(name) for number, name in names.items()}


def _from_table(lines: list[str]) -> dict[int, str]:
    """Read a table whose header, perhaps under a title, says which column holds the names."""
    for start, line in enumerate(lines[:5]):
        for delimiter in ",;\t|":
            header = [re.sub(r"[\s-]+", "_", _unquoted(cell).lower()) for cell in line.split(delimiter)]
            name = next((header.index(title) for title in _NAME_COLUMNS if title in header), None)
            if name is None or len(header) < 2 or delimiter not in "".join(lines[start + 1 : start + 2]):
                continue
            rows = list(
                csv.reader(
                    (f"{line}\n" for line in lines[start + 1 :]), delimiter=delimiter, skipinitialspace=True
                )
            )
            return _from_columns(
                header, name, [[cell.strip() for cell in row] + [""] * len(header) for row in rows]
            )
    return {}


def _from_columns(header: list[str], name: int, rows: list[list[str]]) -> dict[int, str]:
    for column, title in enumerate(header):
        if title in _NUMBER_COLUMNS and column != name and all(row[column].isdecimal() for row in rows):
            return _numbered([(int(row[column]), row[name]) for row in rows])
    return {number: row[name] for number, row in enumerate(rows)}


def _from_numbered(lines: list[str]) -> dict[int, str]:
    matches = [_NUMBERED.fullmatch(re.sub(r'^"(\d+)"', r"\1", line)) for line in lines]
    start = next((position for position, match in enumerate(matches) if match), len(matches))
    if not all(matches[start:]) or 2 * start >= len(lines):
        return {}
    entries = [(int(match[1]), _unquoted(match[2])) for match in matches if match]
    # Names such as "20 km/h" and "30 km/h" are not numbered.
    return _numbered(entries) if min(entries)[0] <= 1 else {}


def _numbered(entries: list[tuple[int, str]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for number, name in entries:
        if names.setdefault(number, name) != name:
            raise InputError(f"class {number} is both {names[number]!r} and {name!r}")
    return names


def _from_lines(lines: list[str], classes: int | None) -> list[str]:
    """Take a name from each line. The number of classes tells a gap in the list from mere spacing."""
    lines = [_SYNSET.sub("", line) for line in lines]
    if len(lines) == classes:
        return lines
    lines = [line for line in lines if not line.startswith("# ")]
    filled = [line for line in lines if line]
    if len(filled) == 1 and classes != 1:
        return [_unquoted(name) for name in re.split(r"[,;\t]", filled[0])]
    paragraphs = [paragraph.splitlines() for paragraph in re.split(r"\n\n+", "\n".join(lines).strip())]
    names = next((lines for lines in (filled, *paragraphs) if len(lines) == classes), None)
    if names is not None:
        return names
    headed = next((position + 1 for position, line in enumerate(filled[:3]) if line.lower() in _HEADINGS), 0)
    if classes is None and len(paragraphs) > 1 and max(map(len, paragraphs)) > 1:
        return lines  # A detector's list keeps places for classes that it lacks.
    return filled[headed:]


def _fitted(names: dict[int, str], classes: int | None) -> tuple[dict[int, str], str]:
    if not any(names.values()):
        raise InputError("it has no names")
    if classes is None:
        return names, ""
    span = max(names) + 1
    if span == classes or (span < classes and len(names) < span):
        return names, ""
    if span == classes + 1 and 0 not in names:
        return {number - 1: name for number, name in names.items()}, ", counted from 1"
    if span == classes + 1 and names[0].lower() in BACKGROUND_NAMES:
        return {number - 1: name for number, name in names.items() if number}, f", without {names[0]!r}"
    if (span, classes) == (1000, 1001):  # TensorFlow's ImageNet models put a background class first.
        return {0: "background"} | {
            number + 1: name for number, name in names.items()
        }, ", after a background"
    # COCO's list of 90 keeps places for ten classes that were never annotated, and YOLO leaves those out.
    real = [names[number] for number in sorted(names) if names[number].lower() not in _PLACEHOLDERS]
    if len(real) == classes:
        return dict(enumerate(real)), ", without its unused places"
    raise InputError(f"it names {span:,} classes, and the output has {classes:,}")
