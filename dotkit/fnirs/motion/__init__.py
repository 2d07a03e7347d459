"""Detection and correction of motion artefacts."""
