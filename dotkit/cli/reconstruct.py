"""``dotkit reconstruct``."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dotkit as dk
from dotkit.cli import file_options
from dotkit.cli.batch import Job, Outcome, Skipped, run_jobs
from dotkit.cli.resume import RECONSTRUCTION_GROUP, Destination, find_unlisted_reconstruction
from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.output_manifest import compute_input_digest
from dotkit.core.option_parsing import convert_zero_cutoffs
from dotkit.core.validation import require_choice

if TYPE_CHECKING:
    from dotkit.fnirs import Recording
    from dotkit.workflow import AnalysisConfig

IMAGE, REPORT, CONFIG = "image.nc", "report.html", "config.json"


@dataclass(frozen=True)
class Settings:
    config: AnalysisConfig
    formats: list[str]
    overwrite: bool


def reconstruct(
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Recordings or BIDS directories; by default the simulated example."),
    ] = None,
    config_source: Annotated[
        str | None,
        typer.Option(
            "--config",
            metavar="SOURCE",
            help="A config.json, an earlier image.nc, or a preset: default, cai2022 or "
            "tripathy2021. Other options override it.",
        ),
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="mem (default), minimum-norm or tikhonov.")
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(help="The epoch, in s from each onset; by default -8 22."),
    ] = None,
    motion: Annotated[
        str | None, typer.Option(help="Motion correction: tddr, spline, wavelet or none (default).")
    ] = None,
    band: Annotated[
        tuple[float, float] | None,
        typer.Option(help="The pass band in Hz; by default 0.01 0.1. 0 disables a cutoff."),
    ] = None,
    order: Annotated[int | None, typer.Option(help="The filter's order.")] = None,
    max_variation: Annotated[
        float | None, typer.Option(help="Reject channels noisier than this fraction.")
    ] = None,
    min_variation: Annotated[
        float | None, typer.Option(help="Reject channels flatter than this fraction.")
    ] = None,
    max_distance: Annotated[
        float | None, typer.Option(help="Reject channels longer than this, in mm.")
    ] = None,
    min_coupling: Annotated[
        float | None, typer.Option(help="Reject channels below this scalp coupling index.")
    ] = None,
    max_bad_fraction: Annotated[
        float | None, typer.Option(help="Reject channels with more of their time in bad spans.")
    ] = None,
    variant: Annotated[
        str | None, typer.Option(help="The rule that rejects channels: default or original.")
    ] = None,
    short_distance: Annotated[
        float | None,
        typer.Option(help="Regress out channels shorter than this, in mm; 0 for none."),
    ] = None,
    short_channels: Annotated[
        str | None, typer.Option(help="Regress out their mean, or the nearest.")
    ] = None,
    export: Annotated[
        list[str] | None, typer.Option(help="Also write gifti, nifti or csv. It may be repeated.")
    ] = None,
    events: file_options.Events = None,
    run: file_options.Run = None,
    kind: file_options.Kind = None,
    length_unit: file_options.LengthUnit = None,
    time_unit: file_options.TimeUnit = None,
    concentration_unit: file_options.ConcentrationUnit = None,
    wavelengths: file_options.Wavelengths = None,
    separations: file_options.Separations = None,
    optical_density_base: file_options.OpticalDensityBase = None,
    stimulus_values: file_options.StimulusValues = None,
    durations: file_options.Durations = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace all of dotkit's earlier results.")
    ] = False,
) -> None:
    """Image HbO and HbR on the cortex: write image.nc, report.html and config.json.

    Each of several recordings, or of several runs in one file, gets a subdirectory. Repeating a
    command computes only what is missing.
    """
    config = (
        dk.workflow.read_config(config_source) if config_source else dk.workflow.AnalysisConfig()
    )
    formats = sorted({name.lower() for name in export or ()})
    for name in formats:
        require_choice("--export", name, dk.workflow.EXPORT_FORMATS)
    method_name: Any = method.lower().replace("-", "_") if method else config.method
    require_choice("--method", method_name, dk.workflow.METHODS)
    if method_name != config.method:
        config = replace(config, method=method_name, method_options={})
    if motion := motion and motion.lower():
        require_choice("--motion", motion, (*dk.fnirs.MOTION_METHODS, "none"))
    reading: Any = config.reading | file_options.build_read_options(
        wavelengths,
        separations,
        durations,
        optical_density_base=optical_density_base,
        stimulus_values=stimulus_values,
        events=events,
        run=run,
        kind=kind,
        length_unit=length_unit,
        time_unit=time_unit,
        concentration_unit=concentration_unit,
    )
    if reading.get("events"):  # The stored configuration must work from any directory.
        reading["events"] = str(Path(reading["events"]).expanduser().absolute())
    optional = {
        "window": window,
        "motion": motion,
        "order": order,
        "max_variation": max_variation,
        "min_variation": min_variation,
        "max_distance": max_distance,
        "min_coupling": min_coupling,
        "max_bad_fraction": max_bad_fraction,
        "variant": variant and variant.lower(),
        "short_distance": short_distance,
        "short_channels": short_channels and short_channels.lower(),
    }
    changes: dict[str, Any] = {name: value for name, value in optional.items() if value is not None}
    if band is not None:
        changes["band"] = convert_zero_cutoffs(band)
    if short_distance == 0:
        changes["short_distance"] = None
    if motion == "none":
        changes["motion"] = None
    config = replace(config, reading=reading if files else {}).update(**changes)
    settings = Settings(config, formats, overwrite)
    output = output.expanduser()

    recordings = [file for path in files or () for file in dk.fnirs.recordings_at(path)]
    if not files or (len(files) == 1 and recordings == files):
        targets = [(files[0] if files else None, output)]
    else:
        targets = list(zip(recordings, _get_output_directories(recordings, output), strict=True))
    jobs = [
        Job(str(file), directory, partial(_reconstruct_file, file, directory, settings))
        for file, directory in targets
    ]
    run_jobs(jobs, "Recordings", "recordings gave no image")


def _get_output_directories(recordings: list[Path], output: Path) -> list[Path]:
    """Name each recording's directory by the shortest suffix of its path that is unique."""
    parts = [(*path.absolute().parent.parts[1:], path.absolute().stem) for path in recordings]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["_".join(path_parts[-depth:]) for path_parts in parts]
        if not (
            duplicates := [n for n, count in Counter(map(str.casefold, names)).items() if count > 1]
        ):
            return [output / name for name in names]
    raise InputError(f"Two recordings are named {format_list(duplicates)}. Rename one of them.")


def _reconstruct_file(file: Path | None, directory: Path, settings: Settings) -> list[Outcome]:
    config = settings.config
    read_options: Any = config.reading
    runs = dk.fnirs.read_runs(file, **read_options) if file else [dk.fnirs.example()]
    results: list[Outcome] = []
    for run_number, recording in enumerate(runs, 1):
        run_name = f"run-{run_number}" if len(runs) > 1 else ""
        if run_name:
            run_config = replace(config, reading=read_options | {"run": run_number})
            settings = replace(settings, config=run_config)
        try:
            with prefix_error_source(run_name):
                results.append(_reconstruct_run(recording, directory / run_name, settings))
        except InputError as error:
            results.append(error)
    return results


def _reconstruct_run(recording: Recording, directory: Path, settings: Settings) -> Outcome:
    # As JSON, a configuration that was read from a file equals the one that was written.
    config_text = json.dumps(settings.config.to_dict(), sort_keys=True, default=repr)
    provenance = compute_input_digest(recording, config_text, settings.formats)
    unlisted = find_unlisted_reconstruction(directory)
    destination = Destination(
        directory, RECONSTRUCTION_GROUP, provenance, settings.overwrite, unlisted
    )
    if destination.is_finished([IMAGE, REPORT, CONFIG]):
        return Skipped(recording.name, directory)

    from dotkit_widgets.reports import reconstruction_report

    prepared = dk.workflow.prepare(recording, config=settings.config)
    image = dk.workflow.reconstruct(prepared)
    report = reconstruction_report(prepared, image)
    with destination.open_stage() as stage:
        dk.save(image, stage / IMAGE)
        dk.workflow.write_config(settings.config, stage / CONFIG)
        (stage / REPORT).write_text(report, encoding="utf-8")
        dk.workflow.export(image, prepared.head, stage, settings.formats)

    dropped = prepared.preprocessed.dropped["channel"]
    lines = [
        f"{recording.name}{' (simulated)' if recording.simulated else ''}: "
        f"{prepared.evoked.sizes['channel']} of {len(recording.probe.pairs)} channels imaged"
    ]
    if len(dropped):
        lines.append(f"  dropped {format_list(dropped)}; the report says why")
    lines += [
        f"  {peak.trial_type}: HbO {peak.HbO:+.2f} uM, HbR {peak.HbR:+.2f} uM at "
        f"({peak.x:.0f}, {peak.y:.0f}, {peak.z:.0f}) mm, {peak.time:.1f} s after onset"
        for peak in dk.workflow.peaks(image).itertuples()
    ]
    return "\n".join([*lines, f"  wrote {directory / IMAGE} and {directory / REPORT}"])
