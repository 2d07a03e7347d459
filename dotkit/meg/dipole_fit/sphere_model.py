"""The Sarvas forward model: the field of a dipole in a sphere, integrated over MEG coils."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.kernels import compiled

# µ0 / 4π, for a moment in nAm and lengths in mm.
_TESLA = 1e-7 * 1e-9 * 1e6
_ACCURACIES = {"normal": 1, "accurate": 2}


@dataclass(frozen=True, eq=False)
class Sensors:
    """Integration points of the coils, and how their sums become the channels.

    Parameters
    ----------
    points, normals
        In mm and in the head's frame, shaped (3, point). Each normal carries its point's weight.
    bounds
        Where each coil's points start, and the last one's end.
    mixing
        From coils to channels. It subtracts the reference coils as the data's compensation does.
    """

    points: np.ndarray
    normals: np.ndarray
    bounds: np.ndarray
    mixing: np.ndarray

    @classmethod
    def from_info(cls, info: Any, channels: list[str], accuracy: str = "normal") -> Sensors:
        """Build the sensors of ``channels`` from an ``mne.Info``."""
        if info["dev_head_t"] is None:
            raise InputError("info['dev_head_t'] must give the head position, got None.")
        references, weights = _get_compensation(info, channels)
        channel_info = {channel["ch_name"]: channel for channel in info["chs"]}
        to_head = info["dev_head_t"]["trans"]
        points, normals = [], []
        for name in (*channels, *references):
            kind, location = (
                int(channel_info[name]["coil_type"]) & 0xFFFF,
                channel_info[name]["loc"],
            )
            coil = _read_coil_definitions().get((kind, _ACCURACIES[accuracy]))
            if coil is None or not np.isfinite(location).all() or not location.any():
                raise InputError(
                    f"Channel {name} has no position, or a coil type ({kind}) that MNE does not "
                    "define. Mark it as bad."
                )
            axes = location[3:].reshape(3, 3) @ to_head[:3, :3].T
            points.append(coil[:, 1:4] @ axes + to_head[:3, :3] @ location[:3] + to_head[:3, 3])
            normals.append(coil[:, :1] * coil[:, 4:] @ axes)
        bounds = np.cumsum([0, *map(len, points)])
        mixing = np.hstack([np.eye(len(channels)), -weights])
        return cls(1e3 * np.vstack(points).T.copy(), np.vstack(normals).T.copy(), bounds, mixing)

    def compute_coil_fields(
        self, positions: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fields per nAm of two tangential moments at each position, and their directions.

        They are shaped (position, 2, coil) and (position, 2, 3). A radial moment has no field.
        """
        radial = positions - centre
        auxiliary_axis = np.eye(3)[np.abs(radial).argmin(axis=1)]
        first = np.cross(radial, auxiliary_axis)
        directions = np.stack([first, np.cross(radial, first)], axis=1)
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        fields = np.empty((len(positions), 2, len(self.bounds) - 1))
        cross_products = _TESLA * np.cross(directions, radial[:, None])
        _compute_sarvas_field(
            self.points - centre[:, None], self.normals, self.bounds, radial, cross_products, fields
        )
        return fields, directions


@compiled(fastmath=True, error_model="numpy")
def _compute_sarvas_field(
    points: np.ndarray,
    normals: np.ndarray,
    bounds: np.ndarray,
    sources: np.ndarray,
    cross_products: np.ndarray,
    fields: np.ndarray,
) -> None:
    """B = (F Q×r₀ - (Q×r₀·r) ∇F) / F² (Sarvas 1987), where ``torques`` holds Q×r₀."""
    x, y, z = points[0], points[1], points[2]
    nx, ny, nz = normals[0], normals[1], normals[2]
    radius, outward = np.sqrt(x * x + y * y + z * z), x * nx + y * ny + z * nz
    first, second = np.empty(len(x)), np.empty(len(x))
    for s in range(len(sources)):
        sx, sy, sz = sources[s, 0], sources[s, 1], sources[s, 2]
        ux, uy, uz = cross_products[s, 0, 0], cross_products[s, 0, 1], cross_products[s, 0, 2]
        vx, vy, vz = cross_products[s, 1, 0], cross_products[s, 1, 1], cross_products[s, 1, 2]
        for i in range(len(x)):
            r = radius[i]
            a = np.sqrt((x[i] - sx) ** 2 + (y[i] - sy) ** 2 + (z[i] - sz) ** 2)
            dot_product = r * r - sx * x[i] - sy * y[i] - sz * z[i]
            inverse, shared = 1 / (a * (r * a + dot_product)), a + 2 * r + dot_product / a
            slope = (a * a / r + a + shared) * outward[i]
            slope = inverse * (slope - shared * (sx * nx[i] + sy * ny[i] + sz * nz[i]))
            bx, by, bz = nx[i] - slope * x[i], ny[i] - slope * y[i], nz[i] - slope * z[i]
            first[i] = inverse * (ux * bx + uy * by + uz * bz)
            second[i] = inverse * (vx * bx + vy * by + vz * bz)
        for coil in range(len(bounds) - 1):
            first_sum, second_sum = 0.0, 0.0
            for i in range(np.uint64(bounds[coil]), np.uint64(bounds[coil + 1])):
                first_sum += first[i]
                second_sum += second[i]
            fields[s, 0, coil], fields[s, 1, coil] = first_sum, second_sum


def _get_compensation(info: Any, channels: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the reference channels that were subtracted from the data, and their weights."""
    if not (grade := info.compensation_grade):
        return [], np.zeros((len(channels), 0))
    table = next(
        (compensation["data"] for compensation in info["comps"] if compensation["kind"] == grade),
        None,
    )
    if table is None or (missing := set(table["col_names"]) - set(info["ch_names"])):
        cause = "its coefficients" if table is None else format_list(sorted(missing))
        raise InputError(
            f"The data have CTF compensation of grade {grade} but lack {cause}. Keep the "
            "reference channels when you pick channels."
        )
    rows = dict(zip(table["row_names"], table["data"], strict=True))
    zero_weights = np.zeros(len(table["col_names"]))
    return list(table["col_names"]), np.array([rows.get(name, zero_weights) for name in channels])


@cache
def _read_coil_definitions() -> dict[tuple[int, int], np.ndarray]:
    """Rows of weight, position in m and normal, by coil type and accuracy, from MNE's table."""
    text = files("mne").joinpath("data", "coil_def.dat").read_text(encoding="utf-8")
    lines = (line.split() for line in text.splitlines() if line.strip() and line[0] != "#")
    coils = {}
    for header in lines:
        rows = np.array([next(lines) for _ in range(int(header[3]))], float)
        rows[:, 4:] /= np.linalg.norm(rows[:, 4:], axis=1, keepdims=True)
        coils[int(header[1]), int(header[2])] = rows
    return coils
