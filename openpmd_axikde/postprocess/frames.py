"""Running a job over the iterations of a series."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from ..io import NoLiveParticles, OutputGuard
from ..io.paths import is_pattern, with_iteration
from ..io.series import listed
from ..plot.album import Album
from ..plot.panels import Limits
from .inputs import Input, Snapshot
from .results import PathLike, Result
from .workers import forked_map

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
Report = Callable[[Result | Skipped, int | None], None]


def warn_of_skips(outcome: Result | Skipped, total: int | None) -> None:
    """The default `Report`."""
    if isinstance(outcome, Skipped):
        warnings.warn(f"skipped {outcome}", stacklevel=4)


class Frames(Generic[R]):
    """The results of several iterations. Each is made when it is needed, so memory stays flat.

    Iterate over it, index it by position, or `write` and `plot` it as a whole. Iterations without
    a chosen particle are skipped, with a warning. On Linux, setting `workers` shares a long series
    of small iterations among that many forked processes.
    """

    def __init__(self, source: Input, job: Job[R]) -> None:
        self._input, self._job = source, job
        self.workers = 1

    @property
    def iterations(self) -> list[int]:
        """Their numbers."""
        with self._input as source:
            return list(source.labels(source.iteration))

    def __getitem__(self, index: int) -> R:
        with self._input as source:
            source.follow()
            return self._with_files(self._make(list(source.labels(source.iteration))[index]))

    def __iter__(self) -> Iterator[R]:
        return self.results()

    def results(self, report: Report = warn_of_skips) -> Iterator[R]:
        """The results in order. `report` is called with each, and with each skipped iteration."""
        with self._running(report) as results:
            yield from results

    def write(
        self,
        path: PathLike | None = None,
        plot: PathLike | None = None,
        *,
        log: bool = False,
        clim: Limits | None = None,
        shared: bool = False,
        report: Report = warn_of_skips,
    ) -> None:
        """Write all iterations to `path` and draw them to `plot`, in one reading.

        With %T in a name, each iteration gets its own file. Otherwise `plot` is a movie (.gif or
        .mp4) or a picture of the last iteration. With `shared`, and in a movie, all pictures have
        the same axes and colour scale. `log` and `clim` are those of a result's `plot`.
        """
        with ExitStack() as pictures, self._running(report) as results, ExitStack() as files:
            album = add = None
            if self._input.ranks.rank == 0:
                guard = OutputGuard(self._input.files)
                if plot is not None:
                    album = _album(Path(plot).expanduser(), guard, log, clim, shared)
                    pictures.callback(album.close)
                if path is not None:
                    writer = self._job.kind.writer(Path(path).expanduser(), guard)
                    add = files.enter_context(writer)
            failure = None
            for result in results:
                if add is not None:
                    add(result)
                if album is not None:
                    try:
                        album.add(result.origin.iteration or 0, result.picture)
                    except OSError as error:  # the numbers are worth finishing
                        album, failure = None, error
            files.close()
            if failure:
                raise failure
            if album is not None:
                album.finish()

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
        if str(self._input.path).endswith(".sst"):  # showing a step would use it up
            return None
        return f"<p>Iterations {listed(self.iterations)}. The last:</p>{self[-1]._repr_html_()}"

    def _make(self, label: int) -> R:
        source, job = self._input, self._job
        with source.ranks.together(), source.snapshot(label, job.momenta, job.ids) as snap:
            if not snap.populations and not self._job.takes_none:
                raise next(iter(snap.empty.values()), NoLiveParticles("there is no species"))
            self._is_small = all(each.complete for each in snap.populations)
            return self._job.run(snap)

    def _with_files(self, result: R) -> R:
        return replace(result, origin=replace(result.origin, files=self._input.files))

    def _attempt(self, label: int) -> R | Skipped:
        try:
            return self._make(label)
        except (ValueError, OSError) as error:
            return Skipped(label, error)

    @contextmanager
    def _running(self, report: Report) -> Iterator[Iterator[R]]:
        """The results. If a stream breaks off, they end, and its error follows the block."""
        stopped: list[BaseException] = []
        with self._input.ranks.together(), self._input as source:
            if source.is_stream and source.ranks.size > 1:
                raise ValueError("a stream is followed by one process: leave out mpirun")
            labels = source.labels(source.iteration)
            with closing(self._results(labels, report, stopped)) as results:
                yield results
        if stopped:
            raise stopped[0]

    def _outcomes(
        self, labels: Iterable[int], stopped: list[BaseException]
    ) -> Iterator[R | Skipped]:
        self._input.follow()
        if not isinstance(labels, list):
            yield from map(self._attempt, _until_stopped(labels, stopped))
            return
        for done, label in enumerate(labels, 1):
            yield (outcome := self._attempt(label))
            # After a first result the kernels are loaded, and forked workers inherit them.
            workers = min(self.workers, (len(labels) - done) // _WORTH_A_WORKER)
            alone = self._input.ranks.size == 1
            if workers > 1 and alone and isinstance(outcome, Result) and self._is_small:
                yield from forked_map(self._attempt, labels[done:], workers, self._input.__enter__)
                return

    def _results(self, labels: Iterable[int], report: Report, stopped: list[BaseException]) -> Any:
        total = len(labels) if isinstance(labels, Sized) else None
        # A stream's steps cannot be read again, so those that succeed are kept.
        skip_bad = self._input.choice.get("skip_bad") or self._input.is_stream
        skipped: list[Skipped] = []  # held back until some iteration succeeds
        succeeded = False
        for outcome in self._outcomes(labels, stopped):
            if isinstance(outcome, Skipped):
                error = outcome.reason
                if total == 1:
                    raise error
                if not (skip_bad or isinstance(error, NoLiveParticles)):
                    local = succeeded or isinstance(error, OSError)  # else perhaps a wrong option
                    hint = " (--skip-bad leaves such iterations out)" if local else ""
                    raise ValueError(f"{outcome}{hint}") from error
                skipped.append(outcome)
            succeeded |= isinstance(outcome, Result)
            while succeeded and skipped:
                report(skipped.pop(0), total)
            if not isinstance(outcome, Skipped):
                report(outcome, total)
                yield self._with_files(outcome)
        if not succeeded:
            last = f"; {skipped[-1]}" if skipped else ""
            raise stopped[0] if stopped else ValueError(f"nothing succeeded{last}")


def run(source: Input, job: Job[R]) -> Any:
    """The result of one iteration, or `Frames` if iterations were asked for in the plural."""
    frames = Frames(source, job)
    if source.is_series:
        return frames
    (result,) = frames
    return result


def _album(path: Path, guard: OutputGuard, log: bool, clim: Limits | None, shared: bool) -> Album:
    guard.check(path)

    def each(label: int) -> Path:
        guard.protect(file := with_iteration(path, label))
        return file

    return Album(path, each if is_pattern(path) else None, log, clim, shared)


def _until_stopped(labels: Iterable[int], stopped: list[BaseException]) -> Iterator[int]:
    try:
        yield from labels
    except (OSError, KeyboardInterrupt) as reason:
        stopped.append(reason)
