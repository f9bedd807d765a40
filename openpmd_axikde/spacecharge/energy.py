"""Energy bins: the few velocities that stand for a bunch with a wide energy spread."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ..arrays import Floats

MAX_BINS = 16
# A further bin fades in while the error that it mends, in a fully chirped bunch, grows from the
# first of these to the second. Without a chirp the error is of the order of its square.
_FADE_IN = (0.025, 0.045)


@dataclass(frozen=True, eq=False)
class EnergyBins:
    """Gauss's quadrature for a bunch's distribution of the rapidity η = asinh(pz/mc).

    The field of a charge is a smooth function of η. Each particle is shared among the nodes by
    Lagrange's interpolation, so K bins are exact for K separate energies, and otherwise integrate
    polynomials in η up to the degree 2K − 1. A narrow spread has one bin.
    """

    u: Floats  # pz/mc of each bin, (bins,)
    _means: Floats  # the recurrence of the orthonormal polynomials
    _norms: Floats
    _to_shares: Floats  # from their values to the shares, (bins, bins)

    @classmethod
    def fit(cls, u: Floats, weight: Floats, count: int | None = None) -> "EnergyBins":
        """The bins for a sample with pz/mc = `u` and weights |weight|; at most `count` if given."""
        rapidity, weight = np.arcsinh(u), np.abs(weight) / np.abs(weight).sum()
        # Ez varies as 1/γ², which is exp(−2η) at high energy and flat at low energy.
        error = math.sqrt(weight @ (u * u / (1 + u * u)))
        means, norms, fades = [float(weight @ rapidity)], [0.0], [1.0]
        before, last = np.zeros_like(rapidity), np.ones_like(rapidity)
        for degree in range(1, count or MAX_BINS):
            following = (rapidity - means[-1]) * last - norms[-1] * before
            norm = math.sqrt(weight @ following**2)
            error *= 2 * norm / degree
            fade = float(norm > 1e-7 if count else np.interp(error, _FADE_IN, (0.0, fades[-1])))
            if not fade:
                break
            before, last = last, following / norm
            means.append(float(weight @ (rapidity * last**2)))
            norms.append(norm)
            fades.append(fade)
        nodes, vectors = (means, np.ones((1, 1)))
        if len(means) > 1:
            nodes, vectors = eigh_tridiagonal(means, norms[1:])
        return cls(
            np.sinh(nodes), np.array(means), np.array(norms), (vectors * vectors[0]).T * fades
        )

    def shares(self, u: Floats) -> Floats:
        """Each particle's share of each bin, (bins, n). They add up to 1, and may be negative."""
        rapidity = np.arcsinh(u)
        values = np.ones((len(self.u), len(rapidity)))
        for k in range(1, len(values)):
            values[k] = (rapidity - self._means[k - 1]) * values[k - 1]
            values[k] -= self._norms[k - 1] * values[max(k - 2, 0)]
            values[k] /= self._norms[k]
        return self._to_shares @ values
