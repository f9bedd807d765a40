"""The one path from particles to results: a job is run on each chosen iteration."""

import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from ..io import BeamSeries, NoLiveParticles, OutputGuard
from ..io.series import listed
from ..plot.album import Album
from ..plot.panels import Limits
from .inputs import Input, Snapshot
from .results import PathLike, Result
from .workers import forked

if TYPE_CHECKING:
    from matplotlib.figure import Figure

R = TypeVar("R", bound=Result)

_WORTH_A_WORKER = 8  # iterations


@dataclass(frozen=True)
class Job(Generic[R]):
    """How to make one iteration's result."""

    kind: type[R]
    run: Callable[[Snapshot], R]
    momenta: bool  # whether it needs them
    ids: bool = False
    takes_none: bool = False  # whether it has a result where no particle is chosen


class Skipped(NamedTuple):
    """An iteration that has no result."""

    iteration: int
    reason: Exception

    def __str__(self) -> str:
        return f"iteration {self.iteration}: {self.reason}"


# Is told each result, or what was skipped, and the number of iterations if that is known.
Progress = Callable[[Result | Skipped, int | None], None]


def warn_of_skips(outcome: Result | Skipped, total: int | None) -> None:
    """The default `Progress`."""
    if isinstance(outcome, Skipped):
        warnings.warn(f"skipped {outcome}", stacklevel=4)


def run(source: Input, job: Job[R]) -> Any:
    """The result of one iteration, or `Frames` if iterations were asked for in the plural."""
    frames = Frames(source, job)
    if source.is_series:
        return frames
    (result,) = frames
    return result


class Frames(Generic[R]):
    """The results of several iterations. Each is made when it is needed, so memory stays flat.

    Iterate over it, index it by position, or `write` and `plot` it as a whole. Iterations without
    a chosen particle are skipped, with a warning. On Linux, setting `workers` shares a long series
    of small iterations among that many forked processes.
    """

    def __init__(self, source: Input, job: Job[R]) -> None:
        self._input, self._job = source, job
        self.workers = 1
        self._is_small = False  # whether the latest iteration was held in memory

    @property
    def iterations(self) -> list[int]:
        """Their numbers."""
        with self._input.open() as series:
            return list(self._input.labels(series))

    def __getitem__(self, index: int) -> R:
        with self._input.open() as series:
            self._input.follow(series)
            return self._make(series, list(self._input.labels(series))[index])

    def __iter__(self) -> Iterator[R]:
        return self.results()

    def results(self, report: Progress = warn_of_skips) -> Iterator[R]:
        """The results in order. `report` is called with each, and with each skipped iteration."""
        with self._input.ranks.together(), self._input.open() as series:
            yield from self._results(series, report)

    def write(
        self,
        path: PathLike | None = None,
        plot: PathLike | None = None,
        *,
        log: bool = False,
        clim: Limits | None = None,
        shared: bool = False,
        report: Progress = warn_of_skips,
    ) -> None:
        """Write all iterations to `path` and draw them to `plot`, in one reading.

        With %T in a name, each iteration gets its own file. Otherwise `plot` is a movie (.gif or
        .mp4) or a picture of the last iteration. With `shared`, and in a movie, all pictures have
        the same axes and colour scale. `log` and `clim` are those of a result's `plot`.
        """
        source, album, add = self._input, None, None
        with source.ranks.together(), source.open() as series, ExitStack() as outputs:
            guard = OutputGuard(series.files if series else ())
            if plot is not None and source.ranks.rank == 0:
                album = outputs.enter_context(Album(plot, guard, log, clim, shared))
            if path is not None and source.ranks.rank == 0:
                add = outputs.enter_context(self._job.kind.writer(Path(path).expanduser(), guard))
            with closing(self._results(series, report)) as results:
                for result in _kept_on_break(results, outputs) if source.is_stream else results:
                    if add:
                        add(result)
                    if album:
                        album.add(result.origin.label, result.picture)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        log: bool = False,
        clim: Limits | None = None,
        shared: bool = False,
    ) -> "Figure | None":
        """Draw the series to `path`, as `write` does; with no path, return the last picture."""
        if path is None:
            return self[-1].plot(log=log, clim=clim)
        self.write(None, path, log=log, clim=clim, shared=shared)
        return None

    def __repr__(self) -> str:
        return f"<Frames of {self._job.kind.__name__}: iterate, index, write or plot them>"

    def _repr_html_(self) -> str | None:
        if self._input.is_stream:  # showing a step would use it up
            return None
        return f"<p>Iterations {listed(self.iterations)}. The last:</p>{self[-1]._repr_html_()}"

    def _make(self, series: BeamSeries | None, label: int) -> R:
        source, job = self._input, self._job
        with source.ranks.together(), source.snapshot(series, label, job.momenta, job.ids) as snap:
            if not snap.populations and not job.takes_none:
                raise next(iter(snap.empty.values()), NoLiveParticles("there is no species"))
            self._is_small = all(each.complete for each in snap.populations)
            return job.run(snap)

    def _attempt(self, series: BeamSeries | None, label: int) -> R | Skipped:
        try:
            return self._make(series, label)
        except (ValueError, OSError) as error:
            return Skipped(label, error)

    def _outcomes(self, series: BeamSeries | None, labels: Iterable[int]) -> Iterator[R | Skipped]:
        can_fork = sys.platform == "linux" and self._input.ranks.size == 1
        for done, label in enumerate(labels, 1):
            yield (first := self._attempt(series, label))
            # After a first result the kernels are loaded, and forked workers inherit them.
            if can_fork and isinstance(labels, list) and isinstance(first, Result):
                workers = min(self.workers, (len(labels) - done) // _WORTH_A_WORKER)
                if workers > 1 and self._is_small:
                    for outcome in forked(self._in_a_worker, labels[done:], workers):
                        yield _with_files(outcome, first.origin.files)
                    return

    def _in_a_worker(self, labels: Sequence[int]) -> Iterator[R | Skipped]:
        with self._input.open() as series:
            for label in labels:  # a long series has too many files to send with each result
                yield _with_files(self._attempt(series, label), ())

    def _results(self, series: BeamSeries | None, report: Progress) -> Generator[R, None, None]:
        source = self._input
        labels = source.labels(series)
        source.follow(series)
        total = len(labels) if isinstance(labels, list) else None
        skipped: list[Skipped] = []  # held back until some iteration succeeds
        succeeded = False
        for outcome in self._outcomes(series, labels):
            if isinstance(outcome, Skipped):
                error = outcome.reason
                if total == 1:
                    raise error
                if not (source.skips_bad or isinstance(error, NoLiveParticles)):
                    local = succeeded or isinstance(error, OSError)  # else perhaps a wrong option
                    hint = " (--skip-bad leaves such iterations out)" if local else ""
                    raise ValueError(f"{outcome}{hint}") from error
                skipped.append(outcome)
            succeeded |= isinstance(outcome, Result)
            while succeeded and skipped:
                report(skipped.pop(0), total)
            if not isinstance(outcome, Skipped):
                report(outcome, total)
                yield outcome
        if not succeeded:
            raise ValueError(f"nothing succeeded; {skipped[-1] if skipped else 'none was chosen'}")


def _with_files(outcome: Any, files: Sequence[Path]) -> Any:
    if isinstance(outcome, Skipped):
        return outcome
    return replace(outcome, origin=replace(outcome.origin, files=files))


def _kept_on_break(results: Iterator[R], outputs: ExitStack) -> Iterator[R]:
    """The results of a stream. If it breaks off, the outputs are finished before the error."""
    yield next(results)
    try:
        yield from results
    except (OSError, KeyboardInterrupt):
        outputs.close()
        raise
