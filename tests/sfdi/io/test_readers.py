import h5py
import numpy as np
import pytest
import xarray as xr
from PIL import Image
from scipy.io import savemat

import dotkit as dk
from dotkit import sfdi

LABELS = {"wavelengths": [659, 851], "fx": [0, 0.05, 0.1, 0.2], "phases": [0, 120, 240]}
FRAMES = np.random.default_rng(0).integers(0, 2**16, (2, 4, 3, 5, 7), np.uint16)
PAGES = FRAMES.reshape(-1, 5, 7)
AS_MATLAB = FRAMES.transpose(3, 4, 0, 1, 2)


def write_tiff(directory, pages=PAGES, **options):
    first, *rest = map(Image.fromarray, pages)
    first.save(directory / "stack.TIF", save_all=True, append_images=rest, **options)
    return directory / "stack.TIF"


def write_pngs(directory):
    for number, page in enumerate(PAGES):
        Image.fromarray(page).save(directory / f"frame{number}.png")
    return directory


def write_matlab_7_3(directory):
    with h5py.File(directory / "a.mat", "w", userblock_size=512) as file:
        file["stack"] = AS_MATLAB.T
    return directory / "a.mat"


def build_writer(name, write):
    return lambda directory: (write(directory / name), directory / name)[1]


WRITERS = {
    "tiff": write_tiff,
    "compressed tiff": lambda directory: write_tiff(directory, compression="tiff_lzw"),
    "big-endian tiff": lambda directory: write_tiff(directory, PAGES.astype(">u2")),
    "directory": write_pngs,
    "pattern": lambda directory: f"{write_pngs(directory)}/frame*.png",
    "npy": build_writer("a.npy", lambda path: np.save(path, FRAMES)),
    "flat npz": build_writer("a.npz", lambda path: np.savez(path, stack=PAGES, gain=2)),
    "mat": build_writer("a.mat", lambda path: savemat(path, {"I": AS_MATLAB, "note": "arm"})),
    "mat 7.3": write_matlab_7_3,
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_read_all_formats_give_equal_frames(tmp_path, write, lazy):
    frames = sfdi.read(write(tmp_path), **LABELS, exposure=[10, 25], pixel_size=0.14, lazy=lazy)
    assert frames.dims == ("wavelength", "fx", "phase", "y", "x") and frames.dtype == np.uint16
    np.testing.assert_array_equal(frames, FRAMES)
    assert frames.exposure.sel(wavelength=851) == 25 and frames.x[0] == 0.07


def test_read_uses_settings_stored_in_file(tmp_path):
    savemat(tmp_path / "a.mat", {"I": AS_MATLAB, **LABELS, "Exposure": np.ones((2, 4))})
    frames = sfdi.read(tmp_path / "a.mat", saturation=4095)
    assert frames.fx.values.tolist() == LABELS["fx"]
    assert frames.exposure.dims == ("wavelength", "fx")
    dk.save(frames.transpose("x", ...), tmp_path / "a.nc")
    for lazy in (False, True):
        xr.testing.assert_identical(sfdi.read(tmp_path / "a.nc", lazy=lazy).compute(), frames)


def test_read_uint8_with_custom_order_matches(tmp_path):
    stored = (FRAMES >> 8).astype("u1").transpose(2, 0, 1, 3, 4)
    path = write_tiff(tmp_path, stored.reshape(-1, 5, 7))
    frames = sfdi.read(path, **LABELS, order=("phase", "wavelength", "fx"))
    np.testing.assert_array_equal(frames, FRAMES >> 8)
    np.save(tmp_path / "a.npy", stored)
    with pytest.raises(dk.InputError, match="order="):
        sfdi.read(tmp_path / "a.npy", **LABELS)


def write_manifest(directory, rows=slice(None, None, -1)):
    lines = [
        f"frame{number}.png;{LABELS['wavelengths'][w]};{LABELS['fx'][f]};{120 * p};{10 + f}"
        for number, (w, f, p) in enumerate(np.ndindex(2, 4, 3))
    ]
    body = "\n".join(lines[rows]).replace(";0.", ";0,")
    path = write_pngs(directory) / "frames.csv"
    path.write_text(f"Forearm\nFile;Wavelength (nm);FX;Phase;Exposure (ms)\n{body}\n")
    return path


def test_read_manifest_sorts_rows(tmp_path):
    frames = sfdi.read(write_manifest(tmp_path))
    np.testing.assert_array_equal(frames, FRAMES)
    assert (frames.exposure.sel(fx=0.1) == 12).all()
    with pytest.raises(dk.InputError, match=r"wavelength 851, fx 0\.2, phase 240"):
        sfdi.read(write_manifest(tmp_path, slice(-1)))


def test_read_invalid_stack_raises(tmp_path):
    with pytest.raises(dk.InputError, match=r"stack\.TIF: source must have 24 frames.*got 23"):
        sfdi.read(write_tiff(tmp_path, PAGES[1:]), **LABELS)
    Image.fromarray(PAGES[0, :4]).save(write_pngs(tmp_path) / "frame3.png")
    with pytest.raises(dk.InputError, match=r"frame3\.png must have.*got \(4, 7\)"):
        sfdi.read(tmp_path / "*.png", **LABELS)
    Image.new("RGB", (4, 4), (9, 20, 30)).save(tmp_path / "colour.png")
    with pytest.raises(dk.InputError, match="in colour"):
        sfdi.read(tmp_path / "colour.png")
    assert (sfdi.read(tmp_path / "colour.png", colour="green") == 20).all()
    np.savez(tmp_path / "two.npz", sample=FRAMES, dark=FRAMES)
    with pytest.raises(dk.InputError, match="variable="):
        sfdi.read(tmp_path / "two.npz", **LABELS)


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("name", ["tiff", "npy", "flat npz", "mat", "mat 7.3"])
@pytest.mark.parametrize("retained_fraction", [0, 0.1, 0.6])
def test_read_truncated_file_error_names_file(tmp_path, name, retained_fraction):
    path = WRITERS[name](tmp_path)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(dk.InputError, match=path.name):
        sfdi.read(path, **LABELS)
