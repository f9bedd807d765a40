"""Running a call over a series, with its results printed as they come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..postprocess.frames import Frames, Report, Skipped
from ..postprocess.results import Result
from ..postprocess.workers import usable_cores


@contextmanager
def printing(results: bool = True, skips: bool = True) -> Iterator[Report]:
    """A report that prints, under a progress bar if there is a terminal and a series."""
    bars: list[Any] = []

    def report(outcome: Result | Skipped, total: int | None) -> None:
        if not bars and skips and total != 1 and sys.stderr.isatty():
            from tqdm import tqdm

            bars.append(stack.enter_context(tqdm(total=total, leave=False)))
        write = bars[0].write if bars else print
        if isinstance(outcome, Skipped) and skips:
            write(f"Skipped {outcome}", file=sys.stderr)
        elif results:
            write(str(outcome), file=sys.stdout)
            sys.stdout.flush()
        for bar in bars:
            bar.update()

    with ExitStack() as stack:
        yield report


def run_series(call: Callable[..., Frames], options: dict[str, Any], leads: bool = True) -> None:
    """Make `call` with the options, except those of `output_options`, which its frames get."""
    outputs = {name: options.pop(name) for name in ("plot", "log", "clim", "shared")}
    path = options.pop("output")
    frames = call(**options)
    frames.workers = usable_cores()
    with printing(leads, leads) as report:
        frames.write(path, **outputs, report=report)
