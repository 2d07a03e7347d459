"""Reading the ``recording`` dashboard's file, and its configuration as a Python script."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any

from dotkit import fnirs
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.fnirs.io.readers import list_companion_files
from dotkit.fnirs.quality.channel_rejection import QualityLimits
from dotkit.workflow import AnalysisConfig
from dotkit_widgets.parts.data_sources import LocalFile, NotebookData, Source


def read_recording(source: Source, events: Source, options: Mapping[str, Any]) -> fnirs.Recording:
    """Read ``source`` with ``options``, the keyword arguments of `dotkit.fnirs.read`."""
    if source is None or isinstance(source, NotebookData):
        if options:
            emit_warning(
                "The events table and the reading options apply to a file only, and are not used."
            )
        return source.content if source else _get_example()
    reader = partial(_read_within, source.root) if isinstance(source, LocalFile) else fnirs.read
    reader = partial(reader, **options)
    if events is None:
        return source.read(reader)
    return events.read(lambda table: source.read(partial(reader, events=table)))


def get_quality_limits(config: AnalysisConfig) -> dict[str, Any]:
    """Return the limits for channel rejection that differ from their defaults."""
    changes = _get_changed_fields(config.preprocessing)
    return {
        field.name: changes[field.name] for field in fields(QualityLimits) if field.name in changes
    }


def format_script(source: Source, config: AnalysisConfig, *, has_fit: bool, has_image: bool) -> str:
    """Return a Python program that repeats the analysis."""
    settings = _get_changed_fields(config)
    settings.pop("preprocessing", None)
    lines = [
        "import dotkit as dk",
        "",
        f"config = dk.workflow.AnalysisConfig({_format_keywords(settings)})",
    ]
    if changes := _get_changed_fields(config.preprocessing):
        lines.append(f"config = config.update({_format_keywords(changes)})")
    if source is None:
        lines.append("recording = dk.fnirs.example()  # simulated")
    elif isinstance(source, NotebookData):
        lines.append("# recording is the one that was passed to the dashboard.")
    else:
        lines.append(f"recording = dk.fnirs.read({source.name!r}, **config.reading)")
    arguments = f"recording, {_format_keywords(get_quality_limits(config))}".removesuffix(", ")
    lines += ["", f"quality = dk.fnirs.signal_quality({arguments})"]
    if has_fit:
        lines.append("fit = dk.workflow.channel_glm(recording, config=config)")
    if has_image:
        lines.append("prepared = dk.workflow.prepare(recording, config=config)")
        lines.append("image = dk.workflow.reconstruct(prepared)")
    return "\n".join(lines) + "\n"


def _read_within(root: Path, path: Path, **options: Any) -> fnirs.Recording:
    if any(
        not companion.resolve().is_relative_to(root) for companion in list_companion_files(path)
    ):
        raise InputError(
            f"{path}: some of its sidecar files lie outside the dashboard's directory. Start the "
            "dashboard in the root of the data set."
        )
    return fnirs.read(path, **options)


@cache
def _get_example() -> fnirs.Recording:
    return fnirs.example()


def _get_changed_fields(config: Any) -> dict[str, Any]:
    defaults = vars(type(config)())
    return {name: value for name, value in vars(config).items() if value != defaults[name]}


def _format_keywords(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
