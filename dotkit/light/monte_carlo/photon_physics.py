"""Photon physics: xoshiro128+ random numbers, Henyey-Greenstein scattering and Fresnel boundaries.

Each function is inlined into the kernel that calls it. All use float32, without branches or
library calls, so that a loop over photons vectorises.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from dotkit.core.kernels import compiled

# Neither "nnan" nor "ninf": a photon that travels parallel to a face is infinitely far from it.
FAST_MATH = {"contract", "arcp", "nsz", "afn"}
photon_kernel = compiled(fastmath=FAST_MATH, error_model="numpy")
inlined = njit(forceinline=True, fastmath=FAST_MATH, error_model="numpy")

F = np.float32
U = np.uint32
State = tuple[U, U, U, U]
ZERO, HALF, ONE, TWO = F(0), F(0.5), F(1), F(2)
LANE_COUNT = 64  # Number of photons that are simulated in lock step.
_ROOT_HALF_BITS = 0x3F3504F3


def create_random_states(seed: int | Sequence[int], count: int) -> np.ndarray:
    """Return independent xoshiro128+ states, as a uint32 array with shape (4, count)."""
    return np.random.default_rng(seed).integers(1, 2**32, (4, count), np.uint32)


@inlined
def draw_uniform(state: State) -> tuple[F, State]:
    """Return a number strictly between 0 and 1, and the next xoshiro128+ state."""
    a, b, c, d = state
    bits, shifted = U(a + d), U(b << U(9))
    c, d = U(c ^ a), U(d ^ b)
    b, a = U(b ^ c), U(a ^ d)
    state = a, b, U(c ^ shifted), U(U(d << U(11)) | U(d >> U(21)))
    return (F(np.int32(bits >> U(9))) + HALF) * F(2.0**-23), state


@inlined
def seed_lanes(s: np.ndarray, offset: int, states: np.ndarray) -> State:
    """Copy each lane's random state into four rows of ``s``, and return one extra state."""
    for word in range(4):
        for p in range(LANE_COUNT):
            s[offset + word * LANE_COUNT + p] = U(states[word, p]).view(F)
    return (
        states[0, LANE_COUNT],
        states[1, LANE_COUNT],
        states[2, LANE_COUNT],
        states[3, LANE_COUNT],
    )


@inlined
def draw_three_uniforms(s: np.ndarray, offset: int) -> tuple[F, F, F]:
    """Draw three numbers from the lane whose random state starts at ``s[offset]``."""
    b, c, d = offset + LANE_COUNT, offset + 2 * LANE_COUNT, offset + 3 * LANE_COUNT
    first, state = draw_uniform(
        (F(s[offset]).view(U), F(s[b]).view(U), F(s[c]).view(U), F(s[d]).view(U))
    )
    second, state = draw_uniform(state)
    third, state = draw_uniform(state)
    s[offset], s[b] = U(state[0]).view(F), U(state[1]).view(F)
    s[c], s[d] = U(state[2]).view(F), U(state[3]).view(F)
    return first, second, third


@inlined
def sample_free_path(random: F) -> F:
    """Return the distance to the next scattering event in mean free paths: -ln(random)."""
    bits = F(random).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - np.int32(exponent << 23)).view(F)
    z = (mantissa - ONE) / (mantissa + ONE)
    square = z * z
    series = TWO + square * (F(2 / 3) + square * (F(2 / 5) + square * F(2 / 7)))
    return -(F(exponent) * F(np.log(2)) + z * series)


@inlined
def sample_azimuth(random: F) -> tuple[F, F]:
    """Return the cosine and sine of an angle that is uniform from -π to π."""
    half = (random - HALF) * F(np.pi)
    s = half * half
    sine = half * (ONE + s * (F(-1 / 6) + s * (F(1 / 120) + s * (F(-1 / 5040) + s * F(2.695e-6)))))
    cosine = ONE + s * (F(-1 / 2) + s * (F(1 / 24) + s * (F(-1 / 720) + s * F(2.4134e-5))))
    return cosine * cosine - sine * sine, TWO * sine * cosine


@inlined
def scatter_henyey_greenstein(x: F, y: F, z: F, g: F, first: F, second: F) -> tuple[F, F, F]:
    """Return the unit direction after scattering, given two uniform random numbers."""
    # The textbook inverse divides by g. This form is the same, and holds at g = 0 too.
    isotropic = TWO * first - ONE
    boosted = (isotropic + g) / (ONE + g * isotropic)
    cosine = boosted + HALF * g * (ONE - boosted * boosted)
    sine = np.sqrt(max(ONE - cosine * cosine, ZERO))
    transverse_x, transverse_y = sample_azimuth(second)
    # A reflection maps the pole to the old direction, with no special case near the axis.
    sign = ONE if z >= ZERO else -ONE
    transverse_x, transverse_y = sine * transverse_x, sine * transverse_y
    overlap = transverse_x * x + transverse_y * y
    parallel_scale = cosine - overlap / (ONE + abs(z))
    x, y, z = (
        transverse_x + parallel_scale * x,
        transverse_y + parallel_scale * y,
        cosine * z - sign * overlap,
    )
    # One Newton step towards length 1 keeps rounding errors from adding up.
    scale = F(1.5) - HALF * (x * x + y * y + z * z)
    return x * scale, y * scale, z * scale


@inlined
def compute_fresnel_reflectance(cosine: F, n_from: F, n_to: F) -> tuple[F, F]:
    """Return the reflectance of unpolarised light, and the cosine of the refraction angle."""
    ratio = n_from / n_to
    refracted = np.sqrt(max(ONE - ratio * ratio * (ONE - cosine * cosine), ZERO))
    s_amplitude = (ratio * cosine - refracted) / (ratio * cosine + refracted)
    p_amplitude = (cosine - ratio * refracted) / (cosine + ratio * refracted)
    return (
        HALF * (s_amplitude * s_amplitude + p_amplitude * p_amplitude) if refracted > ZERO else ONE
    ), refracted


@inlined
def cross_boundary(normal: F, a: F, b: F, n_from: F, n_to: F, random: F) -> tuple[bool, F, F, F]:
    """Whether a photon passes an interface, and its direction after refraction or reflection.

    ``normal`` is the direction's component along the interface's normal, of either sign; ``a``
    and ``b`` are the other two. They come back in that order.
    """
    reflectance, refracted = compute_fresnel_reflectance(abs(normal), n_from, n_to)
    passes = bool(random >= reflectance)
    ratio = n_from / n_to if passes else ONE
    transmitted = refracted if normal > ZERO else -refracted
    return passes, (transmitted if passes else -normal), a * ratio, b * ratio
