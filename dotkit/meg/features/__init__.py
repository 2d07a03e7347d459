"""Peak detection and feature extraction."""
