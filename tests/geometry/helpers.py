import numpy as np

from dotkit.geometry.mesh.closest_point import find_closest_points


def is_on_scalp(head, probe):
    return (
        abs(find_closest_points(head.scalp, np.array(list(probe.optodes.values()))).heights).max()
        < 1e-6
    )
