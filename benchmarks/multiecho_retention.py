"""Task retention of default denoising, on every subset of three or more echoes of a real run.

``python -m benchmarks.multiecho_retention RUN_DIRECTORY TASK_FILE SEED...`` also uses each seed
for simulated runs with known BOLD and S0 sources, at several sets of echo times.
"""

import sys
import warnings
from collections import Counter
from itertools import combinations

import numpy as np

from dotkit import DataWarning, multiecho
from tests.multiecho.retention_metrics import compute_retention, count_labels

_ECHO_TIMES = (
    (0.012, 0.028, 0.044, 0.060),
    (0.011, 0.023, 0.035),
    (0.020, 0.030, 0.040),
    (0.035, 0.048, 0.061),
    (0.010, 0.024, 0.038, 0.052, 0.066),
)


if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)
    echoes, task, seeds = multiecho.read(sys.argv[1]), np.loadtxt(sys.argv[2]), sys.argv[3:]
    for size in range(3, len(echoes) + 1):
        for subset in combinations(range(len(echoes)), size):
            results = (multiecho.denoise(echoes[list(subset)], seed=int(seed)) for seed in seeds)
            retained = [compute_retention(result, task) for result in results]
            print(f"echoes {np.add(subset, 1)}: {min(retained):.3f} to {max(retained):.3f}")
    for echo_times in _ECHO_TIMES:
        counts = Counter[str]()
        for seed in seeds:
            truth = multiecho.simulate(echo_times=echo_times, seed=int(seed))
            counts += count_labels(truth, multiecho.denoise(truth["echoes"]))
        print(f"simulated, echo times {echo_times}: {dict(sorted(counts.items()))}")
