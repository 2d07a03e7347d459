"""Readers of heads and probes, and NIfTI and GIFTI export."""
