"""True boxes, from COCO's JSON or YOLO's text files."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tfemu.analysis.evaluation.classes import Classes
from tfemu.analysis.evaluation.listing import visible_files
from tfemu.analysis.evaluation.truths import Companions, Truths, grouped
from tfemu.analysis.results.boxes import boundaries
from tfemu.errors import InputError
from tfemu.parsers.inputs.arrays import read_file
from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.inputs.text import decode
from tfemu.parsers.metadata import BoxType
from tfemu.parsers.model import Array

_YOLO_FILES = Companions("YOLO label file", frozenset({".txt"}), ("labels",), lie_beside=True)
_LARGEST_FRACTION = 1.5
_MOST_CLASSES = 1 << 24


@dataclass(frozen=True, eq=False)
class Annotation:
    origin: str
    boxes: Array
    classes: Array
    in_pixels: bool = False
    size: tuple[float, float] | None = None
    """The width and height of the picture that was annotated, if the file says."""
    crowds: Array | None = None
    areas: Array | None = None


def find_annotations(
    root: Path, samples: Sequence[str], given: Path | None, labels: Labels, count: int | None
) -> Truths | None:
    if given and not given.is_dir():
        return _from_coco(given, samples, labels, count)
    folder = given or root
    files = (folder / name for name in visible_files(folder) if name.lower().endswith(".json"))
    match [path for path in files if path.stat().st_size and b'"annotations"' in read_file(path)]:
        case [path]:
            return _from_coco(path, samples, labels, count)
        case [first, second, *_]:
            raise InputError(f"{first} and {second} both hold annotations; choose one with --truth")
    paired = _YOLO_FILES.pair(root, samples, given)
    if paired is None:
        return None
    notes = list(paired.notes)
    if bare := [name for name in samples if name not in paired.found]:
        notes.append(
            f"{len(bare):,} of the pictures have no label file, and so no objects, such as {bare[0]}"
        )
    empty = Annotation(paired.origin, np.zeros((0, 4)), np.zeros(0, int))
    found = {name: _from_yolo(Path(str(path)), count) for name, path in paired.found.items()}
    return replace(paired, found=dict.fromkeys(bare, empty) | found, notes=notes)


def _from_yolo(path: Path, count: int | None) -> Annotation:
    rows = []
    try:
        for number, line in enumerate(decode(path.read_bytes()).splitlines(), 1):
            if cells := re.findall(r"[^\s,;]+", line.partition("#")[0]):
                rows.append(_yolo_row(cells, count, f"line {number}"))
    except (InputError, OSError) as error:
        raise InputError(f"cannot use the labels in {path}: {getattr(error, 'strerror', error)}") from None
    table = np.array(rows).reshape(-1, 5)
    return Annotation(str(path), table[:, 1:], table[:, 0].astype(int))


def _yolo_row(cells: Sequence[str], count: int | None, where: str) -> list[float]:
    """A class is followed by a box's centre and size, perhaps with more after them, or by a polygon."""
    try:
        number, *values = map(float, cells)
    except ValueError:
        values = []
    if len(values) < 4:
        raise InputError(f"{where} is not a class's number and a box's x, y, width and height")
    if not (number.is_integer() and 0 <= number < (count or _MOST_CLASSES)):
        known = f", and the model's go from 0 to {count - 1}" if count else ""
        raise InputError(f"{where} has the class {cells[0]}{known}")
    is_polygon = len(values) > 4 and len(values) % 2 == 0
    points = np.array(values if is_polygon else values[:4]).reshape(-1, 2)
    if not (np.abs(points) <= _LARGEST_FRACTION).all():
        raise InputError(f"{where} has coordinates that are not fractions of the picture, from 0 to 1")
    if is_polygon:
        return [number, *points.min(axis=0), *points.max(axis=0)]
    return [number, *boundaries(points.reshape(1, 4), BoxType.CENTER)[0]]


def _from_coco(path: Path, samples: Sequence[str], labels: Labels, count: int | None) -> Truths:
    data = read_file(path)
    try:
        return _coco_truths(path, json.loads(data), samples, labels, count)
    except KeyError as error:
        cause = f"it lacks the key {error}, which COCO's format has"
    except json.JSONDecodeError as error:
        cause = f"it is not COCO JSON, or any JSON: {error}"
    except (InputError, ValueError, TypeError, AttributeError) as error:
        cause = str(error) if isinstance(error, InputError) else f"it is not in COCO's format: {error}"
    raise InputError(f"cannot use the annotations in {path}: {cause}")


def _coco_truths(path: Path, data: Any, samples: Sequence[str], labels: Labels, count: int | None) -> Truths:
    images, by_image = {image["id"]: image for image in data["images"]}, defaultdict(list)
    for entry in data["annotations"]:
        if entry["image_id"] not in images:
            raise InputError(f"an annotation is of image {entry['image_id']!r}, which it does not list")
        by_image[entry["image_id"]].append(entry)
    used = {entry["category_id"] for entry in data["annotations"]}
    numbers, how = _class_numbers(data["categories"], used, labels, count)
    places = grouped(
        (alias.casefold(), name) for name in samples for alias in {name, PurePosixPath(name).name}
    )
    found, absent = {}, []
    for key, image in images.items():
        name = PurePosixPath(image["file_name"].replace("\\", "/").casefold())
        match places.get(str(name)) or places.get(name.name):
            case [sample] if sample not in found:
                found[sample] = _coco_annotation(path, image, by_image[key], numbers)
            case [sample]:
                raise InputError(f"it lists {sample} twice")
            case [first, second, *_]:
                raise InputError(f"{image['file_name']!r} may be {first} or {second}")
            case _:
                absent.append(image["file_name"])
    if not found:
        held = f"it has {absent[0]}, and the first sample is {samples[0]}" if absent else "it lists none"
        raise InputError(f"none of its images is in the data set: {held}")
    notes = [f"categories are matched to classes {how}"]
    if absent:
        notes.append(f"{len(absent):,} of the images in {path} are not in the data set, such as {absent[0]}")
    return Truths(f"the annotations in {path}", found, [path], notes)


def _coco_annotation(
    path: Path, image: Any, entries: Sequence[Any], numbers: Mapping[Any, int]
) -> Annotation:
    boxes = np.array([entry["bbox"] for entry in entries] or np.zeros((0, 4)), np.float64)
    if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
        raise InputError(f"a bbox of {image['file_name']} is not x, y, width and height")
    own_areas = boxes[:, 2:].prod(axis=1)
    return Annotation(
        str(path),
        boundaries(boxes, BoxType.UPPER_LEFT),
        np.array([numbers[entry["category_id"]] for entry in entries], int),
        in_pixels=True,
        size=(float(image["width"]), float(image["height"]))
        if image.get("width") and image.get("height")
        else None,
        crowds=np.array([entry.get("iscrowd", 0) for entry in entries], bool),
        areas=np.array(
            [float(entry.get("area", own)) for entry, own in zip(entries, own_areas, strict=True)]
        ),
    )


def _class_numbers(
    categories: Sequence[Any], used: set[Any], labels: Labels, count: int | None
) -> tuple[dict[Any, int], str]:
    """Return the model's class for each category's id, and how that was decided."""
    names = {category["id"]: str(category["name"]) for category in categories}
    if strays := used - names.keys():
        raise InputError(f"an annotation has the category {strays.pop()!r}, which it does not list")
    if labels.names:
        classes = Classes(count or max(labels.names) + 1, labels)
        return {key: classes.number(names[key]) for key in sorted(used)}, f"by the names from {labels.origin}"
    for keys in sorted(names), sorted(names)[1:]:  # Roboflow puts an unused parent category first.
        if len(keys) == count and used <= set(keys):
            return {key: number for number, key in enumerate(keys)}, "in the order of their ids"
    if count:
        raise InputError(
            f"it has {len(names):,} categories for {count:,} classes; name the model's with --labels"
        )
    first = 0 if 0 in used else 1
    return {
        key: key - first for key in used
    }, f"by id, counted from {first}; --labels would match them by name"
