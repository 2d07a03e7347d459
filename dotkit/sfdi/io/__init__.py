"""Readers of camera frames and their labels."""
