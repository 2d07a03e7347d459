"""Every public function at a usual size and ten times that: ``python -m benchmarks.scaling``."""
