"""Heads from volumes and surfaces in files."""

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import dotkit as dk
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.mesh.remeshing import decimate_surface, extract_outer_surface
from dotkit.geometry.volume.affine import apply_affine

NAMES = {1: "Skin", 2: "bone", 3: "CSF", 4: "Gray matter", 5: "WM", 6: "air"}
RADII = np.array([80, 74, 68, 66, 60])
CENTRE = np.array([4.0, -21.0, 13.0])
FIDUCIALS = {"Nz": (0, 76, -25), "LPA": (-76, 0, -25), "RPA": (76, 0, -25)}
FIDUCIALS = {name: CENTRE + xyz for name, xyz in FIDUCIALS.items()}


def write_gifti(path, vertices, faces, meta=None):
    arrays = [
        nib.gifti.GiftiDataArray(np.float32(vertices), "pointset", meta=meta),
        nib.gifti.GiftiDataArray(np.int32(faces), "triangle"),
    ]
    nib.save(nib.GiftiImage(darrays=arrays), path)
    return path


def build_shells(sizes=(2, 2, 2), degrees=0):
    """A head of concentric spheres: labels, affine, and each voxel's radius."""
    shape, affine = tuple((176 // np.array(sizes)).astype(int)), np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [degrees] * 2, degrees=True).as_matrix() * sizes
    affine[:3, 3] = CENTRE - affine[:3, :3] @ (np.array(shape) - 1) / 2
    points = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    radius = np.linalg.norm(points - CENTRE, axis=-1)
    return (radius[..., None] < RADII).sum(axis=-1).astype(np.uint8), affine, radius


@pytest.fixture(scope="module")
def unit_sphere():
    vertices, faces = extract_outer_surface(np.ones((9, 9, 9), bool), np.eye(4), np.full(3, 4.0))
    return (vertices - 4) / np.linalg.norm(vertices - 4, axis=1, keepdims=True), faces


@pytest.fixture
def files(tmp_path, unit_sphere):
    nib.save(nib.Nifti1Image(*build_shells()[:2]), tmp_path / "labels.nii")
    cortex = write_gifti(tmp_path / "mid.surf.gii", CENTRE + 63 * unit_sphere[0], unit_sphere[1])
    return {
        "segmentation": tmp_path / "labels.nii",
        "tissues": NAMES,
        "cortex": cortex,
        "fiducials": FIDUCIALS,
    }


def assert_matches_shells(head):
    assert list(head.tissues.values()) == ["scalp", "skull", "csf", "grey", "white"]
    volumes = np.bincount(head.labels.ravel())[:0:-1].cumsum()[::-1] * head.voxel_mm**3
    assert volumes == pytest.approx(4 / 3 * np.pi * RADII**3, rel=0.015)
    assert np.linalg.norm(head.cortex.vertices - CENTRE, axis=1) == pytest.approx(63, abs=0.01)
    assert np.linalg.norm(head.scalp.vertices - CENTRE, axis=1) == pytest.approx(80, abs=1.5)
    for surface in head.cortex, head.scalp:
        assert (np.vecdot(surface.normals, surface.vertices - CENTRE) > 0).mean() > 0.999
    assert head.landmarks["C3"][0] < CENTRE[0] - 30 and head.landmarks["Cz"][2] > CENTRE[2] + 70


def test_read_head_colin27_sensitivity_is_invariant_to_orientation(data, tmp_path):
    colin = np.load(data / "fnirs/gpl/atlas/colin27_head.npz")
    landmarks = dict(
        zip(colin["landmark_names"].tolist(), colin["landmark_positions"], strict=True)
    )
    landmarks = {dk.geometry.landmark_name(name): xyz for name, xyz in landmarks.items()}
    fiducials = {name: landmarks[name] for name in ("NAS", "LPA", "RPA")}
    image = nib.Nifti1Image(colin["labels"], colin["affine"])
    nib.save(image, tmp_path / "ras.nii")
    nib.save(image.as_reoriented([[2, -1], [0, -1], [1, 1]]), tmp_path / "pls.nii.gz")
    results = []
    for name, winding in ("ras.nii", 1), ("pls.nii.gz", -1):
        faces = colin["cortex_faces"][:, ::winding]
        cortex = write_gifti(tmp_path / "cortex.gii", colin["cortex_vertices"], faces)
        head = dk.geometry.read_head(tmp_path / name, NAMES, cortex=cortex, fiducials=fiducials)
        probe = dk.geometry.double_density(head, "C3", wavelengths=[830])
        results.append(dk.light.sensitivity(head, probe))
    np.testing.assert_array_equal(results[0].vertex, results[1].vertex)
    np.testing.assert_allclose(*results, rtol=1e-5)
    assert np.median(abs(find_closest_points(head.scalp, colin["scalp_vertices"]).heights)) < 2
    distances = [
        np.linalg.norm(head.landmarks[name] - landmarks[name]) for name in ("C3", "Cz", "Oz", "Fpz")
    ]
    assert max(distances) < 20  # The two templates' own 10-05 points are up to 17 mm apart.

    # Rotating the volume, surface and fiducials together must not change the sensitivity.
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xy", [14, -9], degrees=True).as_matrix()
    nib.save(nib.Nifti1Image(colin["labels"], rotation @ colin["affine"]), tmp_path / "oblique.nii")
    write_gifti(cortex, apply_affine(rotation, colin["cortex_vertices"]), faces)
    fiducials = {name: apply_affine(rotation, xyz) for name, xyz in fiducials.items()}
    rotated_head = dk.geometry.read_head(
        tmp_path / "oblique.nii", NAMES, cortex=cortex, fiducials=fiducials
    )
    ends = (
        {n: apply_affine(rotation, p) for n, p in optodes.items()}
        for optodes in (probe.sources, probe.detectors)
    )
    rotated_result = dk.light.sensitivity(
        rotated_head, dk.geometry.Probe(*ends, probe.pairs, [830])
    )
    rotated_result = rotated_result.reindex_like(results[0], fill_value=0)
    change = np.linalg.norm(rotated_result - results[0], axis=2) / np.linalg.norm(
        results[0], axis=2
    )
    assert np.median(change) < 0.01


@pytest.mark.parametrize(("sizes", "degrees"), [((1.5, -2, 3), 0), ((2, 1.2, 2), 20)])
def test_read_head_resamples_anisotropic_voxels_with_label_table(files, tmp_path, sizes, degrees):
    labels, affine, _ = build_shells(np.abs(sizes), degrees)
    image = nib.Nifti1Image(np.float32(labels) * 1000, affine)
    nib.save(image.slicer[:, :: int(np.sign(sizes[1]))], files["segmentation"])
    table = tmp_path / "dseg.tsv"
    table.write_text("index\tname\n" + "".join(f"{k}000\t{v}\n" for k, v in NAMES.items()))
    assert_matches_shells(dk.geometry.read_head(**files | {"tissues": table}))


def test_read_head_from_probability_maps_matches_shells(files, tmp_path):
    _, affine, radius = build_shells()
    inside = np.clip((RADII - radius[..., None]) / 2 + 0.5, 0, 1)
    probabilities = -np.diff(inside, append=0)
    maps = {NAMES[index + 1]: tmp_path / f"c{index}.nii" for index in range(5)}
    for index, path in enumerate(maps.values()):
        nib.save(nib.Nifti1Image(np.uint8(np.rint(255 * probabilities[..., index])), affine), path)
    assert_matches_shells(dk.geometry.read_head(**files | {"segmentation": maps, "tissues": None}))


@pytest.mark.parametrize("kind", ["freesurfer", "bare with mgz", "gifti"])
def test_read_head_transforms_freesurfer_surfaces(files, tmp_path, unit_sphere, kind):
    labels, affine, _ = build_shells()
    image = nib.MGHImage(labels, affine)  # Not conformed, so its surface frame is turned too.
    to_surface = image.header.get_vox2ras_tkr() @ np.linalg.inv(affine)
    axes = dict(
        zip(
            ("xras", "yras", "zras", "cras"),
            [*image.header["Mdc"], image.header["Pxyz_c"]],
            strict=True,
        )
    )
    volume = {
        "head": [2, 0, 20],
        "valid": "1",
        "filename": "T1.mgz",
        "volume": labels.shape,
        "voxelsize": [2] * 3,
    } | axes
    meta = {
        f"VolGeom{k[0].upper()}_{p}": str(x)
        for k, v in axes.items()
        for p, x in zip("RAS", v, strict=True)
    }
    if kind == "bare with mgz":
        files["segmentation"], volume = tmp_path / "labels.mgz", None
        nib.save(image, files["segmentation"])
    for name, radius in ("white", 60), ("pial", 66):
        vertices = apply_affine(to_surface, CENTRE + radius * unit_sphere[0])
        if kind == "gifti":
            files[name] = write_gifti(tmp_path / f"{name}.gii", vertices, unit_sphere[1], meta)
        else:
            files[name] = [tmp_path / f"lh.{name}"]
            nib.freesurfer.write_geometry(files[name][0], vertices, unit_sphere[1], "test", volume)
    head = dk.geometry.read_head(**files | {"cortex": None}, vertices=1500)
    assert_matches_shells(head)
    assert 1450 <= len(head.cortex.vertices) <= 1500
    assert dk.geometry.depth(head).values == pytest.approx(17, abs=1)


def test_decimate_surface_is_closed_and_uniform(unit_sphere):
    vertex_indices, faces = decimate_surface(dk.geometry.Surface(*unit_sphere), 800)
    decimated = dk.geometry.Surface(unit_sphere[0][vertex_indices], faces)
    assert len(vertex_indices) - decimated.adjacency.nnz // 2 + len(faces) == 2
    assert decimated.area == pytest.approx(4 * np.pi, rel=0.01)
    assert decimated.vertex_areas.std() < 0.4 * decimated.vertex_areas.mean()


def test_read_head_invalid_anatomy_raises(files, tmp_path, unit_sphere):
    def assert_raises_with(cause, **changes):
        with pytest.raises(dk.InputError, match=cause):
            dk.geometry.read_head(**files | changes)

    def write_surface(vertices):
        return write_gifti(tmp_path / "other.gii", vertices, unit_sphere[1])

    assert_raises_with(
        "labels.nii: Its label 3 has no tissue", tissues={1: "a", 2: "b", 4: "gm", 5: "wm"}
    )
    assert_raises_with(
        "not lie in the volume's grey matter",
        cortex=write_surface(CENTRE + 8 + 63 * unit_sphere[0]),
    )
    assert_raises_with("other.gii: .* metres", cortex=write_surface(0.063 * unit_sphere[0]))
    assert_raises_with("metres", fiducials={name: xyz / 1000 for name, xyz in FIDUCIALS.items()})
    assert_raises_with(
        "mm from the scalp", fiducials={name: xyz + 40 for name, xyz in FIDUCIALS.items()}
    )
    assert_raises_with(
        "person's left", fiducials=FIDUCIALS | {"LPA": FIDUCIALS["RPA"], "RPA": FIDUCIALS["LPA"]}
    )
    assert_raises_with("whole head", tissues=NAMES | {1: "air", 2: "air"})
    assert_raises_with("not a FreeSurfer or GIFTI", cortex=files["segmentation"])
    assert_raises_with("not a NIfTI", segmentation=files["cortex"])
    assert_raises_with("both white and pial", cortex=None, pial=files["cortex"])

    labels, affine, _ = build_shells()
    image = nib.Nifti1Image(labels, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine)
    nib.save(image, files["segmentation"])
    assert_raises_with("metres")
    image.header.set_xyzt_units("meter")
    nib.save(image, files["segmentation"])
    assert_matches_shells(dk.geometry.read_head(**files))

    head = dk.geometry.read_head(**files | {"tissues": NAMES | {1: "fat"}})
    with pytest.raises(dk.InputError, match="fat has no optical properties"):
        dk.light.sensitivity(head, dk.geometry.grid(head))
