"""Settings and grid of the white Monte Carlo table."""

import math
from pathlib import Path

DEFAULT_N, DEFAULT_G = 1.4, 0.8
DEPTH_PERCENTS = (10, 25, 50, 75, 90)
DEFAULT_TABLE_PATH = Path(__file__).with_name("white_monte_carlo.npz")
DEFAULT_TABLE_PHOTONS = 40_000_000
# Upper limits of alpha = μa/μs′ and nu = fx/μs′.
MAX_ALPHA, MAX_NU = 5.0, 3.0
# The spline's knots are uniform in ln(1 + √alpha / ROOT_SCALE) and in ln(1 + nu / NU_SCALE).
ROOT_SCALE, NU_SCALE = 0.1, 0.004
ROOT_SPAN, NU_SPAN = math.log1p(math.sqrt(MAX_ALPHA) / ROOT_SCALE), math.log1p(MAX_NU / NU_SCALE)
