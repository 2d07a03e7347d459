"""The tabs of the ``recording`` dashboard that are drawn only while they are open."""

import xarray as xr
from markupsafe import Markup

from dotkit import fnirs, geometry
from dotkit_widgets import figures, markup
from dotkit_widgets import html_summaries as summaries


def render_channels(
    recording: fnirs.Recording, quality: xr.Dataset, max_variation: float
) -> Markup:
    """Return the channel quality figures, and the reason for each rejection."""
    simulated, blocks = recording.simulated, [summaries.summarise_quality(recording, quality)]
    if (quality["variation"] > 0).any() and quality["distance"].notnull().any():
        intensity_figure = figures.channel_quality(
            quality, max_variation=max_variation, simulated=simulated
        )
        blocks.append(markup.image(intensity_figure.png(), "Channel quality"))
    contact_figure = figures.contact_and_motion(quality, simulated=simulated)
    blocks += [
        markup.image(contact_figure.png(), "Contact and motion"),
        summaries.tabulate_rejected_channels(quality),
    ]
    return markup.join(blocks)


def render_glm(recording: fnirs.Recording, fit: xr.Dataset, trial_type: str) -> Markup:
    """Return one trial type's map of GLM statistics, and a table of its strongest channels."""
    names, simulated = fit["regressor"].values.tolist(), recording.simulated
    if fit.attrs["basis"] == "fir":
        bins = [name for name in names if name.rsplit(" ", 2)[0] == trial_type]
        test, statistic = fnirs.f_test(fit, bins), "F"
    else:
        test, statistic = fnirs.contrast(fit, trial_type), "t"
    by_chromo = {name: test.sel(chromo=name) for name in test["chromo"].values}
    figure = figures.channel_maps(
        recording.probe,
        {name: result[statistic] for name, result in by_chromo.items()},
        marked={name: result["q"] < 0.05 for name, result in by_chromo.items()},
        title=f"“{trial_type}”: marked channels pass a false discovery rate of 5%",
        simulated=simulated,
    )
    table = fnirs.to_table(test).nsmallest(8, "p").drop(columns=["source", "detector"])
    table = table.rename(columns={"effect": "effect (µM)", "se": "SE (µM)"})
    caption = markup.paragraph("The strongest results:", "muted")
    return markup.join([markup.image(figure.png(), "GLM map"), caption, markup.table(table)])


def render_registration(recording: fnirs.Recording) -> Markup:
    """Return the probe registered to the atlas, with the residuals."""
    head = geometry.atlas()
    probe = geometry.register(recording.probe, head)
    figure = figures.registration(head, probe, simulated=recording.simulated)
    return markup.image(figure.png(), "The probe on the head") + summaries.summarise_registration(
        probe
    )


def render_script(script: str) -> Markup:
    """Return ``script`` as a code block."""
    note = markup.paragraph("These lines repeat what is shown, in a notebook or a script.")
    return note + Markup("<pre>{}</pre>").format(script)
