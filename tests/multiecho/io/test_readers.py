import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dotkit as dk
from dotkit import multiecho as me
from dotkit.geometry.volume.voxel_grid import get_voxel_indices

pytestmark = pytest.mark.filterwarnings("ignore:The tedana_orig tree finds fewer")
ECHO_TIMES = [0.012, 0.028, 0.044, 0.060]


@pytest.fixture(scope="module")
def small_echoes():
    return me.simulate((16, 18, 12), 40, bold=3, s0=3, seed=1).echoes


@pytest.fixture
def files(small_echoes, tmp_path):
    return me.write_echoes(small_echoes, tmp_path / "sub-sim" / "func")


def rewrite_image(path, change=lambda values: values, shift=0):
    image = nib.load(path)
    affine = image.affine + np.pad([[shift]], ((0, 3), (3, 0)))
    nib.save(nib.Nifti1Image(change(image.get_fdata(dtype="f4")), affine), path)


def get_sidecar_path(path):
    return path.with_name(path.name.replace(".nii.gz", ".json"))


def test_read_files_directory_and_arrays_agree_in_any_order(small_echoes, files, tmp_path):
    arrays = [np.asarray(nib.load(path).dataobj) for path in files]
    mask = dk.geometry.to_volume(small_echoes[0, 0]) > 0
    grid = {"repetition_time": 2.47, "affine": nib.load(files[0]).affine, "mask": mask}
    for run in (
        me.read(tmp_path),
        me.read([files[i] for i in (2, 0, 3, 1)]),
        me.read(files[::-1], echo_times=ECHO_TIMES[::-1]),
        me.from_arrays(arrays[::-1], ECHO_TIMES[::-1], **grid),
    ):
        assert run.dtype == np.int16 and list(run.echo_time) == ECHO_TIMES
        assert_array_equal(run, small_echoes)
        assert_allclose(run.time, small_echoes.time)


def test_read_without_mask_computes_one(small_echoes, files):
    next(files[0].parent.glob("*mask.nii.gz")).unlink()
    assert (
        len(np.setxor1d(me.read(files).voxel, small_echoes.voxel))
        < 0.02 * small_echoes.sizes["voxel"]
    )


def test_read_scaled_uncompressed_and_big_endian_images_match(small_echoes, files, tmp_path):
    paths = [tmp_path / name for name in ("a.nii", "b.nii.gz", "c.nii.gz", "d.nii.gz")]
    for path, source in zip(paths, files, strict=True):
        image = nib.load(source)
        header = image.header.as_byteswapped(">")
        nib.save(nib.Nifti1Image(image.get_fdata() / 7, image.affine, header), path)
    run = me.read(paths, echo_times=ECHO_TIMES, mask=next(files[0].parent.glob("*mask.nii.gz")))
    assert_allclose(run, small_echoes / 7, atol=0.02)
    assert run.time[1] == pytest.approx(2.47)


def test_read_inherits_sidecars(files, tmp_path):
    for echo, path in enumerate(files, 1):
        get_sidecar_path(path).unlink()
        text = json.dumps({"EchoTime": ECHO_TIMES[echo - 1]})
        (tmp_path / f"task-rest_echo-{echo}_bold.json").write_text(text, encoding="utf-8-sig")
    (tmp_path / "task-rest_bold.json").write_text('{"RepetitionTime": 3, "EchoTime": 0.4}')
    (tmp_path / "task-other_echo-1_bold.json").write_text('{"EchoTime": 0.3}')
    with pytest.warns(dk.DataWarning, match="header's repetition time is 2.47 s"):
        run = me.read(tmp_path)
    assert list(run.echo_time) == ECHO_TIMES and run.time[1] == 3


def test_read_single_file_uses_last_axis_as_echo(small_echoes, tmp_path):
    dk.geometry.write_nifti(small_echoes.isel(time=0), tmp_path / "anatomy.nii.gz")
    fit = me.fit_decay(
        me.read(tmp_path / "anatomy.nii.gz", echo_times=ECHO_TIMES), method="nonlinear"
    )
    assert fit.t2star.median() == pytest.approx(0.042, rel=0.05)


def test_read_converts_millisecond_echo_times(files):
    with pytest.warns(dk.DataWarning, match="taken as milliseconds"):
        assert_allclose(me.read(files, echo_times=[12, 28, 44, 60]).echo_time, ECHO_TIMES)
    with pytest.raises(dk.InputError, match="echo_times must all be"):
        me.read(files, echo_times=[0.012, 28, 44, 60])


@pytest.mark.filterwarnings("ignore:.*sidecar's EchoTime")
@pytest.mark.parametrize("order", [(3, 2, 1, 0), (0, 2, 1, 3)])
def test_read_with_misordered_echo_times_raises(files, order):
    with pytest.raises(dk.InputError, match="must fall with echo time"):
        me.read(files, echo_times=np.take(ECHO_TIMES, order))


@pytest.mark.parametrize("method", ["loglinear", "nonlinear"])
@pytest.mark.parametrize("scale", [1e-3, 1e-9, 1e6])
def test_fit_decay_is_scale_invariant(small_echoes, method, scale):
    fits = [me.fit_decay(run, method=method) for run in (small_echoes, small_echoes * scale)]
    assert_allclose(fits[1].t2star, fits[0].t2star, rtol=1e-5)
    assert_allclose(fits[1].s0, fits[0].s0 * scale, rtol=1e-5)


def test_denoise_with_one_nan_drops_one_voxel(truth):
    run = truth.echoes.astype("f4")
    run[0, 5, 100] = np.nan
    with pytest.warns(dk.DataWarning, match="NaN or infinite in 1 voxels"):
        actual = me.denoise(run)
    assert actual.lost_to_invalid == 1 and actual.good_echoes[100] == 0
    assert np.isfinite(actual.denoised).all() and np.isfinite(actual.kappa).all()


@pytest.mark.parametrize("missing", [0, np.nan])
def test_read_empty_slice_excludes_the_volume_and_keeps_the_voxels(files, missing):
    def clear_slice(values):
        values[:, :, 6, 17] = missing
        return values

    expected = me.denoise(me.read(files, exclude=[17]), components=6)
    rewrite_image(files[0], clear_slice)
    with pytest.warns(dk.DataWarning, match="volume 17 .* zero or NaN"):
        result = me.denoise(me.read(files), components=6)
    assert result.lost_to_invalid == 0 and list(np.flatnonzero(~result.steady)) == [17]
    assert_allclose(result.denoised[result.steady], expected.denoised[result.steady], rtol=1e-5)
    is_intact = get_voxel_indices(result)[2] != 6
    assert_allclose(result.denoised[17, is_intact], expected.denoised[17, is_intact], rtol=0.02)


def test_read_often_empty_slice_drops_the_voxels(files):
    def clear_slice(values):
        values[:, :, 6, ::5] = 0
        return values

    rewrite_image(files[0], clear_slice)
    with pytest.warns(dk.DataWarning, match="echo 1, volume 0, 5, "):
        assert me.adaptive_mask(run := me.read(files)).lost_to_invalid > 0
    assert run.steady.all()


@pytest.mark.parametrize("index", [0, 20, 40])
def test_read_noise_volumes_do_not_change_the_result(files, index):
    expected, rng = me.denoise(me.read(files), components=6), np.random.default_rng(0)
    for path in files:
        noise = rng.rayleigh(30, (16, 18, 12, 3))
        rewrite_image(
            path, lambda values, noise=noise: np.insert(values, [index] * 3, noise, axis=3)
        )
    with pytest.warns(dk.DataWarning, match=f"volume {index}, {index + 1}, {index + 2} .* noise"):
        result = me.denoise(me.read(files), components=6)
    assert_allclose(result.t2star, expected.t2star, rtol=1e-6)
    assert_allclose(result.denoised[result.steady], expected.denoised, rtol=1e-4)
    assert_allclose(result.denoised[~result.steady], result.combined[~result.steady], atol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"change": lambda v: v - v.mean(axis=-1, keepdims=True)}, "Magnitude data are needed"),
        ({"change": lambda v: np.angle(np.exp(1j * v))}, "as in a phase image"),
        ({"change": lambda v: v[..., 1:]}, "number of volumes is 39"),
        ({"change": lambda v: v[1:]}, "its shape is"),
        ({"shift": 2}, "its affine is"),
    ],
)
@pytest.mark.parametrize("echo", [0, 2])
def test_read_with_mismatched_echo_names_the_file(files, change, message, echo):
    rewrite_image(files[echo], **change)
    with pytest.raises(dk.InputError, match=message) as error:
        me.read(files)
    assert str(error.value).startswith(f"{files[echo]}:")


def test_read_skips_phase_in_directory_and_raises_for_phase_files(small_echoes, files):
    phases = [shutil.copy(p, str(p).replace("_bold", "_part-phase_bold")) for p in files]
    assert_array_equal(me.read(files[0].parent), small_echoes)
    with pytest.raises(dk.InputError, match="this is a phase image"):
        me.read([*files, *phases])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "No JSON sidecar gives"),
        ('{"EchoTime": 0.012}', "same echo time"),
        ('{"EchoTime": "28 ms"}', "one positive number"),
        ('{"EchoTime": 0.028, "RepetitionTime": 2}', "repetition time"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(5),
)
def test_read_with_invalid_sidecar_raises(files, text, message):
    get_sidecar_path(files[1]).write_text(text)
    with pytest.raises(dk.InputError, match=f"echo-2.*{message}"):
        me.read(files)


def test_read_with_truncated_file_raises(files):
    files[3].write_bytes(files[3].read_bytes()[:-2000])
    with pytest.raises(dk.InputError, match=r"echo-4.*truncated"):
        me.read(files)


def test_denoise_with_two_echoes_requires_fit_only(small_echoes):
    assert me.denoise(small_echoes[:2], fit_only=True).t2star.median() == pytest.approx(
        0.042, rel=0.05
    )
    with pytest.raises(dk.InputError, match="needs three echoes"):
        me.denoise(small_echoes[:2])


@pytest.mark.parametrize("choice", ["kundu", "kundu-stabilize"])
def test_pca_by_kappa_and_rho_retains_sources(truth, result, choice):
    time_courses = me.pca(result.combined, choice, echoes=truth.echoes).course.values
    assert time_courses.shape[1] < 60
    assert np.median(((truth.course.values @ time_courses) ** 2).sum(axis=1)) > 0.9 * len(
        time_courses
    )


def test_denoise_excludes_dummy_volumes_from_estimates(truth, tmp_path):
    run = truth.echoes.copy()
    run[:, :3] = run[:, :3] * np.array([1.5, 1.2, 1.1])[:, None]
    files = me.write_echoes(run, tmp_path)
    with pytest.warns(dk.DataWarning, match="first 3 volumes"):
        actual = me.denoise(me.read(files))
    cropped = me.denoise(truth.echoes[:, 3:])
    assert actual.sizes["time"] == 100 and np.isfinite(actual.denoised).all()
    assert_allclose(actual.t2star, cropped.t2star, rtol=1e-6)
    assert_allclose(actual.denoised[3:], cropped.denoised, rtol=1e-4)

    rows = ["csf\tnon_steady_state_outlier00", "1\t1", *["1\t0"] * 99]
    (tmp_path / "sub-sim_task-rest_desc-confounds_timeseries.tsv").write_text("\n".join(rows))
    assert list(np.flatnonzero(~me.read(files).steady)) == [0]
