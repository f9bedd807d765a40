import numpy as np
import pytest

import openpmd_axikde as ak

GOOD = {"r_max": 2.0, "z_min": -1.0, "z_max": 3.0, "nr": 5, "nz": 8}


def test_nodes_include_both_ends_and_cells_sit_between_them():
    grid = ak.Grid(**GOOD, centering=("node", "cell"))
    np.testing.assert_allclose(grid.r, [0, 0.5, 1, 1.5, 2], atol=1e-15)
    np.testing.assert_allclose(grid.z, -0.75 + 0.5 * np.arange(8), atol=1e-15)


@pytest.mark.parametrize("centering", ["node", "cell"])
@pytest.mark.parametrize("nr", [2, 3, 50])
def test_volumes_fill_the_cylinder(centering, nr):
    grid = ak.Grid(**GOOD | {"nr": nr}, centering=centering)
    assert grid.volumes.sum() == pytest.approx(np.pi * 4 * 4, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"r_max": 0}, "r_max"),
        ({"r_max": np.nan}, "r_max"),
        ({"z_min": "0"}, "z_min"),
        ({"z_max": -1.0}, "z_max"),
        ({"z_max": np.inf}, "z_max"),
        ({"nr": 1}, "nr"),
        ({"nz": 8.5}, "nz"),
        ({"nr": 10**9}, "nr"),
        ({"nr": 60000, "nz": 60000}, "limit"),
        ({"centering": "edge"}, "centering"),
        ({"centering": ("node",)}, "centering"),
        ({"z_min": 1e6, "z_max": 1e6 + 1e-9}, "rounding"),
    ],
)
def test_a_bad_grid_is_refused_by_name(change, named):
    with pytest.raises(ValueError, match=named):
        ak.Grid(**GOOD | change)
