"""Neural generators: the neural spline flow of MENT-Flow's paper, and GPSR's plain network.

Importing this loads torch. Only the network runs on the device; the projections stay on the CPU.
"""

import copy
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..extras import needs_extra
from .priors import standard_log_prob

with needs_extra("tomography"):
    import torch
    import zuko

CHUNK = 2**13


class _Network:
    """A torch module from standard normal to whitened coordinates. It starts as the identity."""

    kind: ClassVar[str]
    learning_rate: ClassVar[float]

    def __init__(self, dimension: int, seed: int = 0, device: str = "cpu") -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module, last_layers = self._build(dimension)
        for layer in last_layers:
            torch.nn.init.zeros_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
        try:
            self.module = module.to(device, torch.float32)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"torch cannot use device {device!r}: {error}") from None
        self.dimension, self.device = dimension, device

    def _build(self, dimension: int) -> tuple[torch.nn.Module, list[torch.nn.Linear]]:
        raise NotImplementedError

    def forward(self, base: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The particles, and ln det of the map at each."""
        raise NotImplementedError

    def log_prob(self, points: Floats) -> Floats:
        raise NotImplementedError

    def tensor(self, values: NDArray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    @torch.no_grad()
    def transform(self, base: NDArray) -> tuple[NDArray, Floats]:
        parts = [self.forward(part) for part in self.tensor(base).split(CHUNK)]
        points, log_volume = (
            torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)
        )
        return points, standard_log_prob(base) - log_volume

    def sample(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.transform(rng.standard_normal((count, self.dimension), np.float32))[0]

    def state(self) -> dict[str, NDArray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.module.state_dict().items()}

    @classmethod
    def restore(cls, state: dict[str, NDArray], dimension: int) -> Self:
        network = cls(dimension)
        try:
            network.module.load_state_dict({k: torch.tensor(v) for k, v in state.items()})
        except RuntimeError:
            raise ValueError("the network's arrays do not fit its architecture") from None
        return network


class SplineFlow(_Network):
    """Five autoregressive layers of 20-bin splines, each conditioned by a 3 × 64 network.

    zuko's fast direction is the one that generates particles here, so `log_prob` is the slow one.
    """

    kind = "neural-spline-flow"
    learning_rate = 2e-3

    def _build(self, dimension: int) -> tuple[torch.nn.Module, list[torch.nn.Linear]]:
        flow = zuko.flows.NSF(dimension, transforms=5, bins=20, hidden_features=(64, 64, 64))
        return flow.transform, [layer.hyper[-1] for layer in flow.transform.transforms]

    def forward(self, base: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.module().call_and_ladj(base)

    @torch.no_grad()
    def log_prob(self, points: Floats) -> Floats:
        parts = self.tensor(points).split(CHUNK)
        base = torch.cat([self.module().inv(part) for part in parts])
        return self.transform(base.cpu().numpy())[1]


class Generator(_Network):
    """A residual network with three hidden layers of 64. It has no density, and so no entropy."""

    kind = "generator"
    learning_rate = 1e-2

    def _build(self, dimension: int) -> tuple[torch.nn.Module, list[torch.nn.Linear]]:
        network = zuko.nn.MLP(dimension, dimension, (64, 64, 64), activation=torch.nn.ReLU)
        for layer in list(network)[::2]:
            torch.nn.init.kaiming_normal_(layer.weight)
        return network, [network[-1]]

    def forward(self, base: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return base + self.module(base), base.new_zeros(len(base))

    def log_prob(self, points: Floats) -> Floats:
        raise ValueError('a "gpsr" result has samples but no density: use "ment-flow" or "ment"')


class NetworkLearner:
    """A network in training, with Adam."""

    def __init__(self, network: SplineFlow | Generator) -> None:
        self.network = network
        self.optimiser = torch.optim.Adam(network.module.parameters(), betas=(0.9, 0.99))

    def draw(self, base: NDArray) -> NDArray:
        with torch.enable_grad():
            self._points, self._log_volume = self.network.forward(self.network.tensor(base))
        return self._points.detach().cpu().numpy()

    def update(self, gradient: NDArray, weights: Floats, pace: float) -> None:
        self.optimiser.param_groups[0]["lr"] = pace * self.network.learning_rate
        self.optimiser.zero_grad()
        with torch.enable_grad():
            energy = (self._points * self.network.tensor(gradient)).sum(dim=1)
            ((energy - self._log_volume) @ self.network.tensor(weights)).backward()
        self.optimiser.step()

    def model(self) -> SplineFlow | Generator:
        return copy.deepcopy(self.network)
