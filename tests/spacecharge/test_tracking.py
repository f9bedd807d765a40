import runpy
from pathlib import Path

import numpy as np
import pytest

loop = runpy.run_path(str(Path(__file__).parents[2] / "examples/tracking_loop.py"))


@pytest.mark.parametrize("scheme", ["cic", "axikde"])
def test_a_cold_relativistic_bunch_follows_the_exact_envelope(scheme):
    envelope, _ = loop["expand"](scheme, 20_000, seed=0, cells=48, steps=30)
    times = loop["expansion_time"](2) * np.arange(1, 31) / 30
    sizes = np.linspace(1, 2, 1000)
    exact = np.interp(times, loop["expansion_time"](sizes), sizes)
    np.testing.assert_allclose(envelope, exact, rtol=5e-3, atol=0)


def test_the_default_heats_a_matched_bunch_a_sixth_as_much_as_cic_and_does_not_push_it():
    (cic, *_), (kde, _, drift) = (
        np.mean([loop["hold"](name, 1000, seed, 64, 100) for seed in range(2)], axis=0)
        for name in ("cic", "axikde")
    )
    assert abs(kde) < cic / 6
    assert abs(drift) < 1e-3
