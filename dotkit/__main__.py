"""``python -m dotkit`` is the ``dotkit`` command."""

from dotkit.cli import main

main()
