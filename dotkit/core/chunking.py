"""Splitting work on large arrays into chunks, to bound temporary memory."""

# Elements in a chunk whose temporaries stay in the processor's cache.
SMALL_CHUNK_SIZE = 2**16
# Elements in a chunk that is one task for a thread.
MEDIUM_CHUNK_SIZE = 2**18
# Elements in a chunk that amortises the cost of xarray calls or of a matrix product.
LARGE_CHUNK_SIZE = 2**21


def split_range(
    item_count: int, item_size: int = 1, chunk_size: int = MEDIUM_CHUNK_SIZE, *, min_items: int = 1
) -> list[slice]:
    """Return slices that cover ``range(item_count)``, each with about ``chunk_size`` elements.

    Parameters
    ----------
    item_count
        Length of the axis to split.
    item_size
        Number of elements that one item occupies.
    chunk_size
        Maximum number of elements in a chunk, unless ``min_items`` items exceed it.
    min_items
        Minimum number of items in every chunk but the last.
    """
    step = max(min_items, chunk_size // max(1, item_size))
    return [slice(start, min(start + step, item_count)) for start in range(0, item_count, step)]
