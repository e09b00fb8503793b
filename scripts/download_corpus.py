"""Downloads the public test models and their inputs: `python -m scripts.download_corpus FOLDER`.

corpus.csv gives each file's name, licence, SHA-256 and source. A file that is already there with the right
checksum is not fetched again. Set TFEMU_CORPUS to the folder to have the tests use it.
"""

import argparse
import csv
import hashlib
import sys
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

MANIFEST = Path(__file__).with_name("corpus.csv")
TIMEOUT_SECONDS = 60


class Entry(NamedTuple):
    name: str
    licence: str
    sha256: str
    url: str


def read_manifest(path: Path) -> list[Entry]:
    with path.open(encoding="utf-8", newline="") as file:
        return [Entry(**row) for row in csv.DictReader(file)]


def download(entry: Entry, folder: Path) -> str:
    """Put the file in place, and say what was done. Content with a wrong checksum is never written."""
    path = folder / entry.name
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == entry.sha256:
        return "present"
    with urlopen(entry.url, timeout=TIMEOUT_SECONDS) as response:
        content = response.read()
    if (found := hashlib.sha256(content).hexdigest()) != entry.sha256:
        raise ValueError(f"its SHA-256 is {found}, not {entry.sha256}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return "downloaded"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put the files")
    parser.add_argument("--manifest", type=Path, default=MANIFEST, help="another list of files")
    parser.add_argument("--list", action="store_true", help="show the files and their licences, and stop")
    options = parser.parse_args(arguments)
    entries, failures = read_manifest(options.manifest), 0
    if options.list:
        print(*(f"{options.folder / entry.name}  {entry.licence}" for entry in entries), sep="\n")
        return 0
    for entry in entries:
        try:
            print(f"{entry.name}: {download(entry, options.folder)}", flush=True)
        except (OSError, HTTPException, ValueError) as error:
            print(f"error: {entry.name}, from {entry.url}: {error}", file=sys.stderr)
            failures += 1
    print(f"{len(entries) - failures} of {len(entries)} files are in {options.folder}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
