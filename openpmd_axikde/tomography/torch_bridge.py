"""Users' torch maps and priors, as functions of NumPy arrays. Importing this loads torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Floats
from ..extras import needs_extra
from .measurements import TorchMap

with needs_extra("tomography"):
    import torch


def transport(function: TorchMap, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The map's image of `points`, (n, d), and the function that pulls a gradient back to them."""
    start = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    with torch.enable_grad():
        end = function(start)
    if not isinstance(end, torch.Tensor) or end.shape != start.shape or not end.requires_grad:
        raise ValueError(
            f"its map must turn a torch tensor (n, {start.shape[1]}) into one of the same shape, "
            "by differentiable torch operations"
        )

    def pull_back(gradient: Floats) -> Floats:
        (result,) = torch.autograd.grad(end, start, torch.as_tensor(gradient).to(end))
        return np.nan_to_num(result.numpy(), posinf=0, neginf=0)  # a lost particle feels nothing

    return end.detach().cpu().numpy(), pull_back


def refuse_collective(function: TorchMap, dimension: int) -> None:
    """Raise ValueError if the map's image of a particle depends on the other particles.

    A fit hands it batches that are wider than the beam, and without their weights.
    """
    normal = np.random.default_rng(0).normal(size=(2, 64, dimension))
    for size in (1e-5, 1e-3, 0.1):  # m and rad: an aperture or a mesh may hide the effect at one
        ends = []
        for others in (normal[1], 0.3 * normal[1] + 0.5):
            with torch.random.fork_rng(devices=[]):  # a map that scatters does so alike both times
                torch.manual_seed(0)
                ends.append(transport(function, size * np.r_[normal[0], others])[0][:64])
        if (np.abs(ends[0] - ends[1]) > 1e-5 * (np.abs(ends[0]) + size)).any():
            raise ValueError(
                "its map holds a collective element, such as a space-charge kick, which would not "
                "be shown the real beam. Leave that out; to fit through space charge, give the "
                "Cheetah segment to reconstruct_scan as its optics"
            )


class TorchDensity:
    """A torch distribution, or an object like one whose `sample` takes a count."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self._example = torch.zeros(0)

    def sample(self, count: int, seed: int) -> Floats:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            samples = self.source.sample((count,) if hasattr(self.source, "event_shape") else count)
        self._example = samples.new_zeros(0)  # log_prob wants the same type and device
        return samples.detach().cpu().double().numpy()

    def log_prob(self, points: Floats) -> Floats:
        with torch.no_grad():
            values = self.source.log_prob(torch.as_tensor(points).to(self._example))
        return values.cpu().double().numpy()

    def score(self, points: Floats) -> Floats:
        start = torch.tensor(points).to(self._example).requires_grad_()
        with torch.enable_grad():
            (result,) = torch.autograd.grad(self.source.log_prob(start).sum(), start)
        return result.cpu().double().numpy()
