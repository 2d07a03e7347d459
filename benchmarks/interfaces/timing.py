"""Wall times, and their rows in Markdown."""

import tempfile
import time


def time_call(call, *arguments, **options) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def format_cell(cell) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{float(f'{1e3 * cell:.2g}'):g} ms" if cell < 0.995 else f"{cell:.1f} s"


def print_row(*cells) -> None:
    print("|", " | ".join(map(format_cell, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def create_cold_environment(directory: str) -> dict[str, str]:
    """Return environment variables under which nothing is cached or compiled yet."""
    empty = tempfile.mkdtemp(dir=directory)
    return {"DOTKIT_CACHE": f"{empty}/cache", "NUMBA_CACHE_DIR": f"{empty}/numba"}
