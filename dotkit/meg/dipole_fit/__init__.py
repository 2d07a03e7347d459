"""Equivalent current dipole fits in a spherical head model."""
