"""Decision trees for component selection, which `dotkit.multiecho.classify` applies."""

from dataclasses import dataclass, replace
from typing import Literal

type TreeName = Literal[
    "auto", "tedana_orig", "minimal", "no_elbows", "tedana_orig_guarded", "minimal_guarded"
]

ACCEPTED, REJECTED, UNCLASSIFIED = "accepted", "rejected", "unclassified"
LIKELY, UNLIKELY, LESS_LIKELY = "Likely BOLD", "Unlikely BOLD", "Less likely BOLD"
LOW_VARIANCE, BORDERLINE, NO_CORE = "Low variance", "Accept borderline", "No provisional accept"


@dataclass(frozen=True)
class Rule:
    """A decision tree node, which labels each undecided component that meets all its conditions.

    Parameters
    ----------
    name
        Recorded in the ``decided_by`` variable.
    label
        "accepted" or "rejected".
    when
        Comparisons of products, such as ``"kappa > 2 * rho"``. A factor is a number, a component
        metric, or a cross-component metric that this rule or an earlier one computed.
    tag
        Recorded in the ``tag`` variable.
    measure
        Cross-component metrics to compute first: "median", "guard_ratio", "liberal_elbows",
        "cumulative_varex", "core", "outside_core", "new_rank" or "varex_new_lower".
    """

    name: str
    label: str
    when: tuple[str, ...] = ()
    tag: str = ""
    measure: tuple[str, ...] = ()


_ABOVE_MEDIAN_VARIANCE = "varex > median_varex"
_SCREENING = (
    Rule("rho above kappa", REJECTED, ("rho > kappa",), UNLIKELY),
    Rule(
        "more voxels fit S0 than R2*",
        REJECTED,
        ("countsigFS0 > countsigFT2", "countsigFT2 > 0"),
        UNLIKELY,
    ),
    Rule(
        "map follows the S0 fit",
        REJECTED,
        ("dice_FS0 > dice_FT2", _ABOVE_MEDIAN_VARIANCE),
        UNLIKELY,
        ("median",),
    ),
    Rule(
        "scattered voxels fit R2* best",
        REJECTED,
        ("signal_noise_t < 0", _ABOVE_MEDIAN_VARIANCE),
        UNLIKELY,
    ),
)
_HIGH_KAPPA = "kappa >= kappa_elbow"
_POOR_RANK = "d_table_score > extend_factor * core_size"
_HIGH_VARIANCE = "varex > extend_factor * varex_upper"
_ABOVE_LOW_VARIANCE = "varex > varex_new_lower"

TREES: dict[str, tuple[Rule, ...]] = {
    "minimal": (
        *_SCREENING,
        Rule(
            "high kappa, over twice rho",
            ACCEPTED,
            (_HIGH_KAPPA, "kappa > 2 * rho"),
            LIKELY,
            ("liberal_elbows",),
        ),
        Rule("high kappa, low rho", ACCEPTED, (_HIGH_KAPPA, "rho <= rho_elbow"), LIKELY),
        Rule(
            "too little variance to remove",
            ACCEPTED,
            ("varex < 0.1", "cumulative_varex <= 1"),
            LOW_VARIANCE,
            ("cumulative_varex",),
        ),
        Rule("low kappa or high rho", REJECTED, (), UNLIKELY),
    ),
    "tedana_orig": (
        *_SCREENING,
        Rule("no core of BOLD components", ACCEPTED, ("core_size < 2",), NO_CORE, ("core",)),
        Rule("poor rank, high variance", REJECTED, (_POOR_RANK, _HIGH_VARIANCE), LESS_LIKELY),
        Rule(
            "poor rank, low variance",
            ACCEPTED,
            (_POOR_RANK, "varex <= varex_lower", "kappa <= kappa_elbow"),
            LOW_VARIANCE,
        ),
        Rule("only the core is left", ACCEPTED, ("outside_core < 1",), LIKELY, ("outside_core",)),
        Rule(
            "much variance for its kappa",
            REJECTED,
            ("new_rank > 0.5 * guess", "varex_kappa_ratio > 2 * extend_factor", _HIGH_VARIANCE),
            LESS_LIKELY,
            ("new_rank",),
        ),
        Rule(
            "poor rank among the rest",
            REJECTED,
            ("new_rank > 0.9 * guess", "varex > extend_factor * varex_lower"),
            LESS_LIKELY,
        ),
        Rule(
            "borderline rank",
            ACCEPTED,
            ("new_rank > guess", _ABOVE_LOW_VARIANCE),
            BORDERLINE,
            ("varex_new_lower",),
        ),
        Rule(
            "borderline kappa", ACCEPTED, ("kappa <= kappa_elbow", _ABOVE_LOW_VARIANCE), BORDERLINE
        ),
        Rule("passed every rule", ACCEPTED, (), LIKELY),
    ),
    "no_elbows": (*_SCREENING, Rule("passed every rule", ACCEPTED, (), LIKELY)),
}


def add_kappa_rho_guard(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """Return rules that never reject a component with ``kappa >= guard_ratio * rho``.

    The elbow, rank and variance rules compare components with each other. Without the guard, they
    reject a task response for its large variance, or because both models fit a strong signal well.
    """
    guarded_rules = (
        replace(
            rule,
            when=(*rule.when, "kappa < guard_ratio * rho"),
            measure=(*rule.measure, "guard_ratio"),
        )
        if rule.label == REJECTED
        else rule
        for rule in rules
    )
    return (*guarded_rules, Rule("kappa clearly above rho", ACCEPTED, (), LIKELY))


TREES |= {
    f"{name}_guarded": add_kappa_rho_guard(TREES[name]) for name in ("tedana_orig", "minimal")
}
TREES["no_elbows"] = add_kappa_rho_guard(TREES["no_elbows"])
