"""Loading Panel with inline resources, so that pages contact no other host."""

import panel as pn


def load_panel() -> None:
    """Send Panel and Plotly to the notebook or the page that is being built."""
    # Despite its name, this setting only stops a probe that fails under a URL prefix.
    options = {"notebook_resources": "cdn"} if "notebook_resources" in pn.config.param else {}
    pn.extension("plotly", inline=True, **options)
