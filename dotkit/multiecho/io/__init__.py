"""Readers of echoes and writers of BIDS derivatives."""
