"""Demodulation of frames into amplitudes."""
