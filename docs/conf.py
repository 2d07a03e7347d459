"""Sphinx configuration. Build the manual with ``python start.py docs``."""

import sys
from pathlib import Path

import dotkit

sys.path.insert(0, str(Path(__file__).parent))

project = "dotkit"
release = dotkit.__version__
copyright = "the dotkit developers"

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "static_lessons",
]
templates_path = ["_templates"]
exclude_patterns = ["_build"]
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_timeout = 300
nb_execution_in_temp = True
nb_execution_raise_on_error = True

# scikit-learn generates this method, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_score_request"}
autodoc_member_order = "groupwise"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
napoleon_use_ivar = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"dotkit {release}"
html_show_sourcelink = False
html_theme_options = {"show_toc_level": 2, "header_links_before_dropdown": 6}
