"""Solenoids, lists of elements and Cheetah segments, against the Lorentz force and the codes."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from openpmd_axikde.scans.replicas import variations

DATA = Path(__file__).parent / "data"
RIGIDITY = 0.228622  # T·m, of 2.5 MeV protons
SOLENOID = {"length": "0.5 m", "drift": "0.5 m"}
MAPPED = {"optics": "steps.csv", "solenoid": {"field_map": "optics.csv", "drift": "0.5 m"}}
ELEMENTS = [  # the line "coupled" in data/line.madx
    {"type": "solenoid", "name": "S1", "length": "0.5 m"},
    {"type": "drift", "length": "50 cm"},
    {"type": "detector", "name": "WS0"},
    {"type": "quadrupole", "length": "0.2 m", "strength": f"{2.5 * RIGIDITY} T/m"},
    {
        "type": "matrix",
        "length": "0.5 m",
        "matrix": np.kron(np.eye(2), [[1, 0.5], [0, 1]]).tolist(),
    },
    {"type": "detector", "name": "WS1"},
    {"type": "drift", "length": "1 m"},
]


def close(matrix, expected, atol=2e-5):
    np.testing.assert_allclose(matrix, expected, rtol=0, atol=atol)


def test_a_list_of_elements_is_the_line_that_madx_has(read):
    madx = read(optics=str(DATA / "coupled.tfs")).matrix("WS1")
    table = f"step,S1 (mT)\nA,{1500 * RIGIDITY}\nB,0\n"  # MAD-X's ks is B/Bρ
    scan = read({"optics.csv": table}, elements=ELEMENTS)
    close(scan.matrix("A"), madx)
    close(scan.matrix("A WS1"), madx)
    close(scan.matrix("B WS0")[:2, :2], [[1, 1], [0, 1]])
    fixed = [ELEMENTS[0] | {"strength": f"{1.5 * RIGIDITY} T"}, *ELEMENTS[1:]]
    close(read(elements=fixed, optics=[]).matrix("WS1"), madx)


@pytest.mark.parametrize(
    ("column", "value"),
    [("field_T", 0.2), ("FIELD_T", 0.2), ("B (G)", 2000), ("integrated_field (kG m)", 1)],
)
def test_a_solenoids_column_takes_any_unit(read, column, value):
    scan = read({"optics.csv": f"step,{column}\n1,{value}\n"}, solenoid=SOLENOID)
    angle = 0.2 * 0.5 / (2 * RIGIDITY)
    close(scan.matrix("1")[0, 2] / scan.matrix("1")[0, 0], np.tan(angle))


@pytest.mark.parametrize(("species", "sign"), [("proton", 1), ("antiproton", -1)])
def test_a_field_map_follows_the_lorentz_force(read, beam_keys, species, sign):
    def field(z):
        return 0.4 * np.exp(-((z / 0.08) ** 2))

    def rates(z, state):  # at twice the current of the map, with B_r = −r·B′/2
        x, xp, y, yp = state
        axial = sign * 2 * field(z) / RIGIDITY
        slope = -2 * z / 0.08**2 * axial
        return [xp, axial * yp + slope * y / 2, yp, -axial * xp - slope * x / 2]

    ends = [
        solve_ivp(rates, (-0.4, 0.9), start, rtol=1e-8, max_step=0.02).y[:, -1]
        for start in np.eye(4)
    ]
    rows = "".join(f"{1e3 * z};{1e3 * field(z)}\n" for z in np.linspace(0.4, -0.4, 401))
    scan = read(
        {"map.csv": f"Hall probe\nz (mm);Bz (mT)\n{rows}", "optics.csv": "step,current_A\n1,100\n"},
        beam=beam_keys | {"species": species},
        solenoid={"field_map": "map.csv", "map_current": "50 A", "drift": "0.5 m"},
    )
    close(scan.matrix("1")[:4, :4], np.transpose(ends), atol=1e-3)
    assert Path("map.csv") in scan.files


def test_errors_of_the_magnets_and_the_energy_scale_the_fields(read):
    scan = read(optics=str(DATA / "coupled.tfs"), errors={"magnets": 0.1, "energy": 0.1})
    varied = variations(scan, ["WS1"])
    slower = read().settings.beam.rigidity / varied["energy"].settings.beam.rigidity
    assert slower == pytest.approx(1.1**-0.5, abs=1e-4)
    for name, factor in (("magnets", 1.1), ("energy", slower)):
        elements = [dict(one) for one in ELEMENTS]
        elements[0]["strength"] = f"{1.5 * RIGIDITY * factor} T"
        elements[3]["strength"] = f"{2.5 * factor} 1/m^2"
        close(varied[name].matrix("WS1"), read(elements=elements, optics=[]).matrix("WS1"))
    with pytest.raises(ValueError, match="not bare matrices"):
        variations(read(errors={"magnets": 0.01}), ["1"])


def test_a_cheetah_segment_is_the_line_that_madx_has(read):
    cheetah, torch = pytest.importorskip("cheetah"), pytest.importorskip("torch")

    def segment(k1):
        def drift():
            return cheetah.Drift(torch.tensor(0.5))

        return cheetah.Segment(
            [
                cheetah.Segment(
                    [drift(), cheetah.Quadrupole(torch.tensor(0.2), torch.tensor(2.5))]
                ),
                drift(),
                cheetah.SpaceChargeKick(torch.tensor(1.0)),
                cheetah.Dipole(torch.tensor(0.6), torch.tensor(0.3)),
                drift(),
                cheetah.Quadrupole(torch.tensor(0.2), torch.tensor(k1)),
                drift(),
                cheetah.Screen(name="WS2"),
            ]
        )

    madx = read(optics=str(DATA / "rmatrix.tfs")).matrix("WS2")
    close(read(optics=segment(-3.0)).matrix("WS2"), madx)
    close(read(optics=segment([1.0, -3.0])).matrix("2"), madx)
    scan = read(optics={"A": segment(1.0), "B": segment(-3.0)})
    close(scan.matrix("B WS2"), madx)
    assert scan.line("B").length == pytest.approx(3, abs=1e-6)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("step,field_T\n1,1\n", {}, "or a [solenoid] table"),
        ("step,field\n1,1\n", {"solenoid": SOLENOID}, "needs a unit like T"),
        ("step,current_A\n1,1\n", {"solenoid": SOLENOID}, "or a map_current for a current"),
        ("step,field_T\n1,200\n", {"solenoid": SOLENOID}, "check its unit"),
        ("z_m,field_T\n0,1\n1,0.5\n2,0\n", MAPPED, "both of its fringes"),
        ("z_m,field_T\n0,0\n1,1\n2,\n", MAPPED, 'line 4: field_T "" must be'),
        ("step,S2_T\n1,1\n", {"elements": ELEMENTS}, "one for each of S1"),
        ("", {"elements": ELEMENTS, "optics": []}, "for the strengths of S1"),
    ],
)
def test_bad_strengths_name_the_cause(read, content, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read({"optics.csv": content, "steps.csv": "step,field_T\n1,0.1\n"}, **keys)
