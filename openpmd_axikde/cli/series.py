"""Running an estimator over the selected iterations, and writing and plotting its results."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ..io import BeamSeries, Iteration, Mesh, MeshWriter, NoLiveParticles
from ..io.output import check_folder, protect_inputs
from ..io.paths import ITERATION_MARK, with_iteration
from ..postprocess.bunch import Bunch, at_one_time, centred
from ..postprocess.ranks import Ranks
from .messages import announce_compilation
from .options import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class Result:
    """What an estimator made of one iteration."""

    meshes: Sequence[Mesh]
    lines: Sequence[str]  # to print
    draw: Callable[[], "Figure"]  # called only if a picture is wanted


Estimator = Callable[[list[Bunch]], Result]


def run_series(
    selection: Selection, estimate: Estimator, drift: bool = True, ranks: Ranks | None = None
) -> None:
    """Apply `estimate` to the bunches of each iteration: one, or with `--species all` several.

    With `drift`, bunches recorded at one plane are brought to one time first. Several `ranks`
    share the reading, and the first of them writes and prints.
    """
    ranks = ranks or Ranks()
    leads = ranks.rank == 0
    if leads:
        announce_compilation()
    stopped: list[BaseException] = []
    with ranks.together(), BeamSeries(selection.file) as series, ExitStack() as stack:
        if series.is_stream and ranks.size > 1:
            raise ValueError("a stream is followed by one process: leave out mpirun")
        labels = series.labels(selection.iteration)
        total = len(labels) if isinstance(labels, Sized) else None
        if series.is_stream:  # its steps cannot be read again, so keep those that succeed
            labels, selection = _until_stopped(labels, stopped), replace(selection, skip_bad=True)
        outputs = stack.enter_context(_Outputs(selection, series.files)) if leads else None
        hidden = True if total == 1 or not leads else None  # None: unless on a terminal
        skipped: list[str] = []  # held back until some iteration succeeds
        succeeded = False
        for label in stack.enter_context(tqdm(labels, total=total, disable=hidden, leave=False)):
            try:
                with ranks.together(), series.open(label) as iteration:
                    bunches = _bunches(iteration, selection, drift, ranks)
                    result = estimate(bunches)
            except (ValueError, OSError) as error:
                if total == 1:
                    raise
                skipped.append(f"iteration {label}: {error}")
                if not (selection.skip_bad or isinstance(error, NoLiveParticles)):
                    local = succeeded or isinstance(error, OSError)  # else perhaps a wrong option
                    hint = " (--skip-bad leaves such iterations out)" if local else ""
                    raise ValueError(skipped[-1] + hint) from error
            else:
                succeeded = True
                if outputs is not None:
                    outputs.add(iteration, bunches, result)
            while succeeded and skipped and leads:
                tqdm.write(f"Skipped {skipped.pop(0)}", sys.stderr)
        if not succeeded:
            raise stopped[0] if stopped else ValueError(f"nothing succeeded; {skipped[-1]}")
    if stopped:
        raise stopped[0]


def _until_stopped(labels: Iterable[int], stopped: list[BaseException]) -> Iterator[int]:
    try:
        yield from labels
    except (OSError, KeyboardInterrupt) as reason:
        stopped.append(reason)


def _bunches(iteration: Iteration, selection: Selection, drift: bool, ranks: Ranks) -> list[Bunch]:
    summed = str(selection.species).lower() == "all" and selection.species not in iteration.species
    names: Sequence[str | None] = (summed and iteration.species) or [selection.species]
    bunches, empty = [], []
    for name in names:
        bunch = Bunch(iteration.reader(name, selection.particle), ranks)
        try:
            bunch.sample()
            bunches.append(bunch)
        except NoLiveParticles as error:
            empty.append(error)
    if not bunches:
        raise empty[0]
    if drift:
        bunches = at_one_time(bunches)
    return centred(bunches) if selection.center else bunches


class _Outputs(ExitStack):
    """Where results go: the terminal, the mesh file and the pictures."""

    def __init__(self, selection: Selection, inputs: Sequence[Path]) -> None:
        super().__init__()
        self._plot, self._inputs = selection.plot, inputs
        self._last: tuple[int, Result] | None = None
        self._writer = None
        if self._plot is not None:
            _check_picture(self._plot, inputs)
        if selection.output is not None:
            self._writer = self.enter_context(MeshWriter(selection.output, inputs))
        self.push(self._draw_last)

    def add(self, iteration: Iteration, bunches: Sequence[Bunch], result: Result) -> None:
        label, drifted_to = iteration.label, bunches[0].time
        tqdm.write("\n  ".join([f"Iteration {label}", *result.lines]))
        sys.stdout.flush()
        if self._writer is not None:
            origin = {
                "species": ",".join(bunch.reader.name for bunch in bunches),
                "axisPosition": bunches[0].centre,
            }
            meshes = [replace(m, attributes={**origin, **m.attributes}) for m in result.meshes]
            time = bunches[0].sample().t[0] if drifted_to is None else drifted_to
            self._writer.write(label, meshes, time, iteration.stored.dt)
        if self._plot is not None and ITERATION_MARK.search(self._plot.name):
            self._draw(label, result)
        else:
            self._last = label, result

    def _draw_last(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None and self._last is not None:
            self._draw(*self._last)

    def _draw(self, label: int, result: Result) -> None:
        if self._plot is not None:
            from ..plot.style import save_figure

            path = with_iteration(self._plot, label)
            protect_inputs(path, self._inputs)
            save_figure(result.draw(), path)


def _check_picture(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a picture that cannot be written before the work starts, not after it."""
    protect_inputs(path, inputs)
    check_folder(path)
    if path.is_dir() or path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise ValueError(f"the picture {path} must be a file that ends in .png, .pdf or .svg")
