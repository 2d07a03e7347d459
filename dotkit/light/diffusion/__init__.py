"""The finite-volume solver of the diffusion equation."""
