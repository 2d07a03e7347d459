"""Signal quality metrics, bad span detection and channel rejection."""
