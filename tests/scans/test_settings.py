import math
import re
import tomllib
from dataclasses import fields, is_dataclass
from typing import get_args

import pytest

from openpmd_axikde.scans import read_scan, template
from openpmd_axikde.scans.schema import examples
from openpmd_axikde.scans.settings import Settings, parse_settings
from openpmd_axikde.scans.units import parse_emittance, parse_quantity

PROTON = 938.272089e6  # eV


def settings(beam, **keys):
    beam = {name: value for name, value in beam.items() if value is not None}
    return parse_settings({"profiles": "p.csv", "optics": "o.csv", "beam": beam} | keys)


@pytest.mark.parametrize(
    ("text", "target", "value"),
    [
        ("0.6 mm", "m", 6e-4),
        ("600um", "m", 6e-4),
        (" 600 µm ", "m", 6e-4),
        ("−45°", "rad", -math.pi / 4),
        ("0.25 nC", "C", 2.5e-10),
        ("0.135 GeV", "eV", 135e6),
        ("68 MeV/c", "eV/c", 68e6),
        ("3 kG", "T", 0.3),
        ("2 1/m²", "1/m^2", 2),
        ("0.1 %", "", 1e-3),
        (0, "m", 0),
    ],
)
def test_quantities(text, target, value):
    assert parse_quantity(text, target, target) == pytest.approx(value, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("beam", "keys", "message"),
    [
        ({"sigma_z": 0.6}, {}, 'unit is missing; write for example "0.6 mm"'),
        ({"sigma_z": "2 ps"}, {}, "does not convert to m"),
        ({"sigma_z": "0,6 mm"}, {}, "decimal point"),
        ({"sigma_z": "-1 mm"}, {}, "must be positive"),
        ({"sigma_z": "1 m**9**9**9"}, {}, "is not a unit"),
        ({"species": None}, {}, "species is missing in [beam]; add for example species = "),
        ({"sigmaz": "1 mm"}, {}, "unknown key sigmaz in [beam]; did you mean sigma_z?"),
        ({"kinetic_energy": "2.5 mev"}, {}, "did you mean MeV?"),
        ({"kinetic_energy": "2.5 meV"}, {}, "did you mean MeV?"),
        ({"total_energy": "1 GeV"}, {}, "exactly one of"),
        ({"kinetic_energy": None, "total_energy": "2.5 MeV"}, {}, "did you mean kinetic_energy?"),
        ({"sigma_delta": 0.5}, {}, 'did you mean "0.5 %"?'),
        ({"sigma_delta": True}, {}, "expected a number"),
        ({"species": "protin"}, {}, "unknown particle"),
        ({"u_angle": "45 deg"}, {}, "it belongs above the first [table]"),
        ({"charge": 250e-12}, {}, 'write for example "2.5e-10 C"'),
        ({"kinetic_energy": "2.5 MV"}, {}, "use one like MeV"),
        ({"dispersion": "1 m"}, {}, "did you mean dispersion_x?"),
        ({"bunch_length": "1 mm"}, {}, "did you mean sigma_z?"),
        ({}, {"n_particles": 1000}, "did you mean particles, under [fit]?"),
        ({}, {"u_angle": "45 rad"}, 'did you mean "45 deg"?'),
        ({"sigma_delta": 0}, {"fit": {"dimensions": 6}}, "sigma_delta is the prior's"),
        ({}, {"seed": 3}, "it belongs under [fit]"),
        ({}, {"u_angle": -45}, 'write for example "-45 deg"'),
        ({}, {"u_angle": "45 %"}, "does not convert to rad"),
        ({}, {"fit": {"method": "mentflow"}}, "did you mean ment-flow?"),
        ({}, {"fit": {"particles": 10**12}}, "to 50,000,000"),
        ({}, {"cleaning": 3}, "cleaning = 3: expected a table of keys"),
        ({}, {"screens": [{"file": "a.png"}]}, "pixel is missing in [screens]"),
        ({}, {"profiles": [{"file": "a", "plain": "x"}]}, "did you mean plane?"),
        ({"Species": "proton"}, {}, "species is given twice"),
        ({"current": "1 mA"}, {}, "the charge of a bunch or a steady current, not both"),
        ({}, {"elements": [{"type": "drift"}]}, "the drift in [[elements]] needs a length"),
        ({}, {"solenoid": {"drift": "1 m"}}, "either a length or a field_map"),
        ({}, {"errors": {"charge": 5}}, 'did you mean "5 %"?'),
        ({}, {"cleaning": {"ghosts": "no"}}, "true or false"),
    ],
)
def test_mistakes_suggest_the_fix(beam_keys, beam, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        settings(beam_keys | beam, **keys)


def test_the_three_energies_agree(beam_keys):
    momentum = math.sqrt((PROTON + 2.5e6) ** 2 - PROTON**2)
    for name, value in [("total_energy", f"{PROTON + 2.5e6} eV"), ("momentum", f"{momentum} eV/c")]:
        beam = settings(beam_keys | {"kinetic_energy": None, name: value}).beam
        assert beam.energy == pytest.approx(2.5e6, abs=1)
        assert beam.rigidity == pytest.approx(momentum / 299_792_458, rel=1e-6)


def test_the_template_is_valid_and_so_is_each_of_its_options():
    assert parse_settings(tomllib.loads(template())).beam.energy == pytest.approx(
        134.489e6, rel=1e-5
    )
    everything = tomllib.loads(re.sub(r"^# (?=\w+ = |\[)", "", template(), flags=re.MULTILINE))
    del everything["beam"]["total_energy"], everything["beam"]["momentum"]
    del everything["beam"]["current"]
    solenoid, (element,) = everything.pop("solenoid"), everything.pop("elements")
    parsed = parse_settings(everything)
    assert parsed.quadrupole.length == 0.108
    del everything["quadrupole"], solenoid["length"]
    assert parse_settings(everything | {"solenoid": solenoid}).solenoid.map_current == 100
    element = {name: element[name] for name in ("type", "name", "length", "strength")}
    assert parse_settings(everything | {"elements": element}).elements[0].length == 0.1
    assert parsed.screens[0].pixel == pytest.approx(12e-6, rel=1e-12, abs=0)


def test_the_template_shows_every_key():
    def section(annotation):
        return annotation if is_dataclass(annotation) else section(get_args(annotation)[0])

    tables, types = examples(), {one.name: one.type for one in fields(Settings)}
    assert tables.pop("").keys() == types.keys()
    for name, shown in tables.items():
        assert shown.keys() == {one.name for one in fields(section(types[name]))}


def test_a_file_from_windows_and_one_with_a_bare_quantity(tmp_path):
    path = tmp_path / "scan.toml"
    path.write_bytes(template().replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(FileNotFoundError, match=r"there is no file .*profiles\.csv"):
        read_scan(path)
    path.write_text(template().replace('"250 pC"', "250 pC"), encoding="utf-8")
    with pytest.raises(ValueError, match=r"scan\.toml is not valid TOML.*line \d+.*quotes"):
        read_scan(path)
    path.write_text('profiles\xa0= "a.csv"', encoding="utf-8")
    with pytest.raises(ValueError, match=r"in 'profiles\\xa0= "):
        read_scan(path)


@pytest.mark.parametrize(
    "unit",
    [
        "um",
        "mm mrad",
        "mm-mrad",
        "mm·mrad",
        "mm.mrad",
        "µm rad",
        "pi mm mrad",
        "π mm·mrad",
        "pi um",
        "πµm",
        "Pi*mm*mrad",
        "pi-mm-mrad",
        "mm mrad pi",
    ],
)
def test_the_pi_of_an_emittance_is_a_label(unit):
    assert parse_emittance(f"0.5 {unit}") == pytest.approx(5e-7, rel=1e-12, abs=0)


def test_all_mistakes_are_named_at_once(beam_keys):
    with pytest.raises(ValueError, match=r"(?s)sigma_z = 3 in \[beam\].*\n.*in \[fit\]"):
        settings(beam_keys | {"sigma_z": 3}, fit={"seed": -1})
