"""Readers and writers of fNIRS recordings."""
