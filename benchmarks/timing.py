"""What the benchmarks share: timing side by side, thread limits, and tables of figures."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numba
from threadpoolctl import threadpool_limits

FIGURES = Path(__file__).parents[1] / "docs/figures"


def best_times(jobs: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """The shortest time of each job in seconds, after a warm-up; the jobs take turns."""
    best = dict.fromkeys(jobs, float("inf"))
    for job in jobs.values():
        job()
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit numba, BLAS and OpenMP to `count` threads."""
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        numba.set_num_threads(before)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, row by row, with three digits to a float."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


class _Echo(io.StringIO):
    def write(self, text: str) -> int:
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


@contextmanager
def published(name: str) -> Iterator[None]:
    """Write what the block prints, as Markdown, to this part of the manual's page of figures."""
    with redirect_stdout(_Echo()) as printed:
        yield
    FIGURES.mkdir(exist_ok=True)
    (FIGURES / f"{name}.md").write_text(printed.getvalue().strip() + "\n")
