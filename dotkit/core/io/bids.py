"""BIDS file names (entities), the inheritance principle and JSON sidecars."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dotkit.core.exceptions import FileFormatError, prefix_error_source
from dotkit.core.io.text import read_text

_MAX_SIDECAR_BYTES = 2**26
_DATASET_SUBDIRECTORY = re.compile(r"nirs|func|(sub|ses)-.*")


def parse_entities(path: Path) -> dict[str, str]:
    """Return the key-value pairs of a BIDS file name."""
    return dict(re.findall(r"(?:^|_)([A-Za-z]+)-([^_.]+)", path.name))


def find_inherited_files(path: Path, ending: str) -> list[Path]:
    """Return the files such as ``*_events.tsv`` that apply to ``path``, the most specific first.

    They are in its directory or a parent, and have only its entities, apart from ``space``.
    """
    name_parts, directories = set(path.name.split("_")), [path.absolute().parent]
    while _DATASET_SUBDIRECTORY.fullmatch(directories[-1].name):
        directories.append(directories[-1].parent)

    def is_applicable(file: Path) -> bool:
        *parts, last = file.name.split("_")
        return last == ending and all(
            part in name_parts or part.startswith("space-") for part in parts
        )

    return [
        file
        for directory in directories
        for file in sorted(
            directory.glob(f"*{ending}"), key=lambda file: (-len(parse_entities(file)), file)
        )
        if is_applicable(file)
    ]


def read_sidecar(path: Path) -> dict[str, Any]:
    """Return a JSON object with its keys in lower case."""
    with prefix_error_source(path):
        text = read_text(path, _MAX_SIDECAR_BYTES)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path}: this is not valid JSON ({error}). Correct it.") from error
    if not isinstance(fields, dict):
        raise FileFormatError(f"{path}: the file must hold one JSON object, in braces.")
    return {key.strip().lower(): value for key, value in fields.items()}


def write_sidecar(fields: Mapping[str, Any], path: Path) -> None:
    """Write JSON, with arrays as lists."""
    text = json.dumps(fields, indent=2, default=lambda value: np.asarray(value).tolist())
    path.write_text(text + "\n", encoding="utf-8")
