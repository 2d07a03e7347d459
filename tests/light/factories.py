"""Slab phantoms, for which light transport has reference solutions."""

import numpy as np
import xarray as xr

import dotkit as dk


def build_slab_head(labels):
    """Voxel (i, j, k) spans [i, i + 1) x [j, j + 1) x [k, k + 1), and the scalp is z = 0."""
    affine = np.eye(4)
    affine[:3, 3] = 0.5
    x, y = labels.shape[:2]
    top = dk.geometry.Surface([[0, 0, 0], [0, y, 0], [x, y, 0], [x, 0, 0]], [[0, 1, 2], [0, 2, 3]])
    tissues = {int(label): f"layer {label:g}" for label in np.unique(labels) if label}
    return dk.geometry.Head(labels.astype(np.uint8), affine, tissues, top, top, name="slab")


def build_slab_properties(rows):
    """Return properties from one row of (mua, mus, g, n) for each layer."""
    mua, mus, g, n = np.transpose(rows).astype(float)
    columns = {"mua": mua, "musp": mus * (1 - g), "g": g, "n": n}
    names = [f"layer {number + 1}" for number in range(len(mua))]
    return xr.Dataset({k: ("tissue", v) for k, v in columns.items()}, {"tissue": names})


def build_star_probe(distances, degrees=(0,), source=(50.5, 50.5, 0)):
    """A source with a detector at each distance on each bearing, distances varying slowest."""
    bearings = [np.array([np.cos(angle), np.sin(angle), 0]) for angle in np.radians(degrees)]
    points = [source + mm * bearing for mm in distances for bearing in bearings]
    detectors = {f"D{number}": point for number, point in enumerate(points, 1)}
    return dk.geometry.Probe({"S1": source}, detectors, [("S1", d) for d in detectors], [800])
