"""Coregistration of a probe to a head."""
