"""File formats and safe writing, shared by all topics."""
