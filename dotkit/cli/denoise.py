"""``dotkit denoise``."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import dotkit as dk
from dotkit.cli.batch import Job, Outcome, Skipped, record_warnings, run_jobs
from dotkit.cli.resume import Destination, find_unlisted_denoising
from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.io.atomic_write import require_file
from dotkit.core.io.output_manifest import compute_input_digest
from dotkit.core.option_parsing import parse_numbers, parse_volumes
from dotkit.core.validation import require_choice

REPORT = "tedana_report.html"
# Checked before the analysis, so that a conflict is reported immediately.
_ALWAYS_WRITTEN = ("desc-confounds_timeseries.tsv", "desc-optcom_bold.nii.gz", "T2starmap.nii.gz")
_NUMBER = r"\d*\.?\d+(?:[eE]-?\d+)?"


@dataclass(frozen=True)
class Settings:
    reading: dict[str, Any]
    steps: dict[str, Any]
    mixing: Path | None
    labels: Path | None
    mir: bool
    prefix: str | None
    report: bool
    overwrite: bool


def denoise(
    echoes: Annotated[
        list[Path],
        typer.Argument(
            metavar="ECHO...", help="One image for each echo, or a BIDS or fMRIPrep directory."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The output directory.")],
    mask: Annotated[
        Path | None, Option(help="By default the run's mask, or else a computed one.")
    ] = None,
    echo_times: Annotated[
        list[str] | None, Option("--echo-times", "-e", help="In s. By default from the sidecars.")
    ] = None,
    repetition_time: Annotated[
        float | None, Option(help="In s. By default from the sidecars or the header.")
    ] = None,
    fit_only: Annotated[bool, Option("--fit-only", help="Only fit T2* and combine.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Write no HTML report.")] = False,
    fit: Annotated[str, Option(help="loglinear or nonlinear.")] = "loglinear",
    components: Annotated[
        str, Option(help="auto, aic, kic, mdl, kundu, kundu-stabilize, a count or a fraction.")
    ] = "auto",
    tree: Annotated[
        str,
        Option(
            help="auto, tedana_orig, minimal, no_elbows, tedana_orig_guarded or minimal_guarded."
        ),
    ] = "auto",
    removal: Annotated[
        str, Option(help="nonaggressive, aggressive or orthogonalised.")
    ] = "nonaggressive",
    mir: Annotated[bool, Option("--mir", help="Add minimum-image regression.")] = False,
    dummy_volumes: Annotated[int | None, Option(help="By default they are detected.")] = None,
    exclude: Annotated[str, Option(help="Volumes to leave out of estimates: 17,40-42.")] = "",
    independent_echoes: Annotated[int | None, Option(help="For correlated echoes.")] = None,
    mixing: Annotated[Path | None, Option(help="A mixing matrix, in place of ICA.")] = None,
    labels: Annotated[Path | None, Option(help="A table of labels that overrule the tree.")] = None,
    seed: Annotated[int, Option(help="ICA's first seed.")] = 42,
    seeds: Annotated[int, Option(help="How many seeds measure stability.")] = 3,
    prefix: Annotated[str | None, Option(help="For the names. By default the source's.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace all of dotkit's earlier results.")
    ] = False,
) -> None:
    """Denoise multi-echo fMRI: write BIDS derivatives under tedana's names, and a report."""
    # In "--echo-times 0.012 0.028", all but the first number arrive among the files.
    extra_times = [
        item for item in echoes if echo_times and re.fullmatch(f"{_NUMBER},?", str(item))
    ]
    files = [item for item in echoes if item not in extra_times]
    reading = {
        "echo_times": parse_numbers(" ".join(map(str, [*echo_times, *extra_times])), "--echo-times")
        if echo_times
        else None,
        "mask": mask,
        "dummy_volumes": dummy_volumes,
        "exclude": list(parse_volumes(exclude, "--exclude")),
        "repetition_time": repetition_time,
    }
    require_choice("--fit", fit.lower(), ("loglinear", "nonlinear"))
    if fit_only and (mixing or labels or mir):
        raise InputError("--fit-only finds no components. Drop --mixing, --labels and --mir.")
    steps: dict[str, Any] = {
        "fit": fit.lower(),
        "fit_only": fit_only,
        "components": float(components)
        if re.fullmatch(_NUMBER, components)
        else components.lower(),
        "tree": tree.lower(),
        "removal": removal.lower().replace("-", "").replace("ized", "ised"),
        "independent_echoes": independent_echoes,
        "seed": seed,
        "seeds": seeds,
    }
    settings = Settings(reading, steps, mixing, labels, mir, prefix, not no_report, overwrite)
    output, is_directory = output.expanduser(), len(files) == 1 and files[0].expanduser().is_dir()
    runs = dk.multiecho.find_runs(files[0]) if is_directory else [files]
    if len(runs) > 1 and (mixing or labels or prefix is not None):
        raise InputError("--mixing, --labels and --prefix belong to one run. Name its echoes.")
    directories = _get_output_directories(runs, files[0], output) if is_directory else [output]
    jobs = [
        Job(
            str(run[0]) if run else "",
            directory,
            partial(_denoise_run, run, directory, output, settings),
        )
        for run, directory in zip(runs, directories, strict=True)
    ]
    run_jobs(jobs, "Runs", "runs were not denoised")


def _get_output_directories(runs: list[list[Path]], source: Path, output: Path) -> list[Path]:
    """Return each run's directory under ``output``."""
    from dotkit.multiecho.io.bids import get_output_subdirectory, get_run_prefix

    directories = [output / get_output_subdirectory(run[0], source) for run in runs]
    first_echoes: dict[Path, Path] = {}
    for (first, *_), directory in zip(runs, directories, strict=True):
        if (
            other_echo := first_echoes.setdefault(directory / f"{get_run_prefix(first)}_", first)
        ) != first:
            raise InputError(
                f"{first}: its results would be named as {other_echo.name}'s. Move one."
            )
    return directories


def _denoise_run(
    files: list[Path], directory: Path, output: Path, settings: Settings
) -> list[Outcome]:
    from dotkit.multiecho.io.bids import get_run_prefix
    from dotkit.multiecho.io.bids_derivatives import normalise_prefix

    multiecho, prefix = dk.multiecho, settings.prefix
    file_prefix = normalise_prefix(
        get_run_prefix(files[0]) if prefix is None and files else prefix or ""
    )
    name, group = file_prefix[:-1] or (files[0].name if files else ""), f"{file_prefix}multiecho"
    with record_warnings(reissue=True) as notes:
        echoes = multiecho.read(files, **settings.reading)
        mixing = multiecho.read_mixing(settings.mixing, echoes) if settings.mixing else None
        labels = require_file(settings.labels).read_bytes() if settings.labels else None
        provenance = compute_input_digest(
            echoes, mixing, labels, settings.steps, settings.mir, settings.report
        )
        unlisted = find_unlisted_denoising(directory, file_prefix, group)
        destination = Destination(directory, group, provenance, settings.overwrite, unlisted)
        if destination.is_finished([f"{file_prefix}{item}" for item in _ALWAYS_WRITTEN]):
            multiecho.describe_dataset(output)
            return [Skipped(name, directory)]
        with prefix_error_source(files[0]):
            result = multiecho.denoise(echoes, mixing=mixing, **settings.steps)
        del echoes
    result = multiecho.revise_denoising(result, labels=settings.labels, mir=settings.mir)
    with destination.open_stage() as stage:
        multiecho.write_derivatives(result.assign_attrs(warnings=notes), stage, prefix=file_prefix)
        if settings.report:
            from dotkit_widgets.reports import denoising_report

            page = denoising_report(result, notes)
            (stage / f"{file_prefix}{REPORT}").write_text(page, encoding="utf-8")
    multiecho.describe_dataset(output)
    name += " (simulated)" * result.attrs["simulated"]
    return ["\n  ".join([name, *multiecho.summary(result), f"Wrote {directory / file_prefix}*"])]
