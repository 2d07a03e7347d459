"""Wall times of what users wait for: ``python -m benchmarks.interfaces SECTION``."""
