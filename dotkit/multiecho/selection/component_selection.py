"""Classification of ICA components, by a decision tree or manually."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable
from dotkit.multiecho.selection.cross_component_metrics import MEASURES, Metrics
from dotkit.multiecho.selection.decision_trees import (
    ACCEPTED,
    LIKELY,
    NO_CORE,
    REJECTED,
    TREES,
    UNCLASSIFIED,
    Rule,
    TreeName,
)
from dotkit.multiecho.time_series import get_steady_index

MANUAL = "manual reclassify"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_STORED_MEASURES = {"varex_kappa_ratio": "variance for its kappa", "new_rank": "later mean rank"}


def classify(components: xr.Dataset, tree: TreeName | Sequence[Rule] = "auto") -> xr.Dataset:
    """Accept or reject each component with a decision tree.

    A component that no rule decides is accepted.

    Parameters
    ----------
    components
        Output of `component_metrics`.
    tree
        A name in ``TREES``, or a sequence of `Rule`. "auto" is "tedana_orig_guarded", and falls
        back to "minimal_guarded" with a warning if that finds no core of BOLD components.

    Returns
    -------
    xarray.Dataset
        ``components`` with ``classification``, ``tag`` and ``decided_by`` (component), and
        ``status`` (step, component). The attributes hold the ``rules`` and ``thresholds``.
    """
    if isinstance(tree, str):
        require_choice("tree", tree, ("auto", *TREES))
    result = _apply_tree(components, "tedana_orig_guarded" if tree == "auto" else tree)
    if tree == "auto" and NO_CORE in result["tag"].values:
        emit_warning(
            "The tedana_orig tree finds fewer than two components with both high kappa and low "
            "rho, and cannot go on. Falling back to the minimal tree."
        )
        result = _apply_tree(components, "minimal_guarded")
    rejected = result["classification"].values == REJECTED
    if rejected.all() or (isinstance(tree, str) and LIKELY not in result["tag"].values):
        emit_warning(
            f"No component is likely BOLD, and {rejected.sum()} of {len(rejected)} are rejected. "
            f"Kappa exceeds rho in {(result['kappa'] > result['rho']).sum().item()}. If the elbows "
            'are unclear, use the tree "no_elbows"; if the echoes are many and correlated, give '
            "independent_echoes=; and check that the echoes were not scaled separately."
        )
    return result


def relabel(
    components: xr.Dataset,
    *,
    accept: Iterable[str | int] | str | int = (),
    reject: Iterable[str | int] | str | int = (),
) -> xr.Dataset:
    """Reclassify components manually.

    Parameters
    ----------
    components
        Output of `classify` or `denoise`.
    accept, reject
        Component names or indices.

    Returns
    -------
    xarray.Dataset
        ``components`` with the new labels, and without ``denoised``, which `remove` recomputes.
    """
    names = [str(name) for name in components["component"].values]
    new_labels: dict[int, str] = {}
    for label, specified in ((ACCEPTED, accept), (REJECTED, reject)):
        for component in (
            [specified] if isinstance(specified, str | int | np.integer) else specified
        ):
            if component not in names and component not in range(len(names)):
                raise InputError(
                    f"There is no component {component}; there are {format_list(names)}."
                )
            index = names.index(component) if isinstance(component, str) else int(component)
            if new_labels.setdefault(index, label) != label:
                raise InputError(f"{names[index]} is both accepted and rejected. Choose one.")
    record = {
        key: components[key].values.tolist() for key in ("classification", "tag", "decided_by")
    }
    for index, label in new_labels.items():
        if record["classification"][index] != label:
            for column, value in zip(record.values(), (label, MANUAL, MANUAL), strict=True):
                column[index] = value
    return components.drop_vars("denoised", errors="ignore").assign(
        {key: components[key].copy(data=np.array(column)) for key, column in record.items()}
    )


def get_accepted_mask(components: xr.Dataset) -> np.ndarray:
    """Return a Boolean mask of the accepted components."""
    if "classification" not in components:
        raise InputError("components must have a classification variable. Call classify first.")
    return components["classification"].values == ACCEPTED


def _apply_tree(components: xr.Dataset, tree: str | Sequence[Rule]) -> xr.Dataset:
    rules = TREES[tree] if isinstance(tree, str) else tree
    stale_names = [*_STORED_MEASURES, "status", "step", "denoised"]
    components = components.drop_vars(stale_names, errors="ignore")
    input_metrics: dict[str, Any] = {
        str(name): variable.values
        for name, variable in components.items()
        if variable.dims == ("component",)
    }
    input_metrics["independent_echoes"] = components.attrs["independent_echoes"]
    input_metrics["echo_times"] = components["echo_time"].values
    input_metrics["volumes"] = len(components["time"].values[get_steady_index(components)])
    labels, tags, deciding_rules = np.full((3, components.sizes["component"]), "", object)
    labels[:], deciding_rules[:] = UNCLASSIFIED, "no rule"
    metrics, status = dict(input_metrics), []
    for rule in rules:
        require_choice(f"The label of the rule {rule.name!r}", rule.label, (ACCEPTED, REJECTED))
        if (is_match := labels == UNCLASSIFIED).any():
            for name in rule.measure:
                require_choice("measure", name, MEASURES)
                metrics |= MEASURES[name](metrics, is_match)
            for condition in [rule.when] if isinstance(rule.when, str) else rule.when:
                is_match = is_match & _evaluate_condition(condition, metrics)
            labels[is_match], tags[is_match], deciding_rules[is_match] = (
                rule.label,
                rule.tag,
                rule.name,
            )
        status.append(labels.astype(str))
    labels[labels == UNCLASSIFIED] = ACCEPTED
    metrics = {**MEASURES["liberal_elbows"](metrics, labels == ACCEPTED), **metrics}
    thresholds = {
        k: float(v) for k, v in metrics.items() if k not in input_metrics and np.ndim(v) == 0
    }
    result = (
        components.assign(
            {
                k: build_variable("component", metrics[k], v)
                for k, v in _STORED_MEASURES.items()
                if k in metrics
            }
        )
        .assign(
            classification=build_variable("component", labels.astype(str), "label"),
            tag=build_variable("component", tags.astype(str), "reason for the label"),
            decided_by=build_variable("component", deciding_rules.astype(str), "deciding rule"),
            status=build_variable(
                ("step", "component"), np.reshape(status, (-1, len(labels))), "label"
            ),
        )
        .assign_coords(step=[rule.name for rule in rules])
    )
    return add_provenance(
        result,
        "classify",
        tree=tree if isinstance(tree, str) else "custom",
        rules=[asdict(rule) for rule in rules],
        thresholds=thresholds,
        kappa_elbow=metrics["kappa_elbow"],
        rho_elbow=metrics["rho_elbow"],
    )


def _evaluate_condition(condition: str, metrics: Metrics) -> Any:
    def parse_factor(text: str) -> Any:
        try:
            return metrics[text] if text in metrics else float(text)
        except ValueError:
            raise InputError(
                f"In the condition {condition!r}, {text!r} is neither a number nor one of "
                f"{format_list(metrics, 40)}."
            ) from None

    if len(parts := re.split(r"([<>]=?)", condition)) != 3:
        raise InputError(f"A condition must contain one of <, <=, > and >=, got {condition!r}.")
    left, right = (
        prod(parse_factor(term.strip()) for term in side.split("*")) for side in parts[::2]
    )
    return _COMPARISONS[parts[1]](left, right)
