"""A simulated multi-site MEG study."""
