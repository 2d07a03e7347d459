"""Applying functions to long recordings in chunks, to bound memory."""

from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

from dotkit.core.chunking import LARGE_CHUNK_SIZE, split_range
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.core.progress import track_progress

_MIN_SERIES_PER_CHUNK = 8


def map_series(
    function: Callable[[np.ndarray], np.ndarray], data: xr.DataArray, length: int
) -> np.ndarray:
    """Apply a function of (series, time) arrays in chunks, on threads.

    The result has ``length`` values for each series, on the last axis.
    """
    values = data.transpose(..., "time").values
    series = values.reshape(-1, values.shape[-1])
    result = np.empty((len(series), length), np.result_type(series.dtype, np.float32))
    chunks = split_range(*series.shape, min_items=_MIN_SERIES_PER_CHUNK)

    def process_chunk(chunk: slice) -> None:
        result[chunk] = function(np.asarray(series[chunk], float))

    with limit_blas_threads():
        list(thread_map(process_chunk, chunks))
    return result.reshape(*values.shape[:-1], length)


def apply_to_series(
    function: Callable[[np.ndarray], np.ndarray], data: xr.DataArray
) -> xr.DataArray:
    """Return the array with each time series replaced by the function's result."""
    values = map_series(function, data, data.sizes["time"])
    return data.copy(deep=False, data=np.moveaxis(values, -1, data.dims.index("time")))


def iterate_channel_blocks(
    data: xr.DataArray, channel_mask: np.ndarray | None = None
) -> Iterator[xr.DataArray]:
    """Yield all channels, or the selected ones, in blocks of a few MB."""
    indices = (
        np.arange(data.sizes["channel"]) if channel_mask is None else np.flatnonzero(channel_mask)
    )
    chunks = split_range(len(indices), data.size // data.sizes["channel"], LARGE_CHUNK_SIZE // 2)
    is_complete = len(chunks) == 1 and len(indices) == data.sizes["channel"]
    for chunk in track_progress(chunks, "Channels") if len(chunks) > 1 else chunks:
        yield data if is_complete else data.isel(channel=indices[chunk])


def apply_to_channels(
    function: Callable[[xr.DataArray], xr.DataArray],
    data: xr.DataArray,
    channel_mask: np.ndarray | None = None,
) -> xr.DataArray:
    """Apply a function to each block of channels, and concatenate the results."""
    blocks = map(function, iterate_channel_blocks(data, channel_mask))
    first_block = next(blocks).transpose("channel", ...)
    if (channel_count := len(first_block)) == (
        data.sizes["channel"] if channel_mask is None else channel_mask.sum()
    ):
        return first_block
    channels = data["channel"] if channel_mask is None else data["channel"][channel_mask]
    values = np.empty((len(channels), *first_block.shape[1:]), first_block.dtype)
    values[:channel_count] = first_block.values
    for block in blocks:
        values[channel_count : channel_count + block.sizes["channel"]] = block.transpose(
            *first_block.dims
        ).values
        channel_count += block.sizes["channel"]
    coords = {**first_block.isel(channel=0, drop=True).coords, **channels.coords}
    return xr.DataArray(values, coords, first_block.dims, first_block.name, first_block.attrs)
