"""Removal of rejected components and of global artefacts."""
