"""Probes, standard montages and their projection onto the scalp."""
