"""Epochs, block averages and their trial-to-trial error."""
