import pytest

from openpmd_axikde.scans import read_scan

IDENTITY = "1,0,0,0,0,1,0,0,0,0,1,0,0,0,0,1"


@pytest.fixture
def beam_keys():
    return {
        "species": "proton",
        "kinetic_energy": "2.5 MeV",
        "charge": "50 pC",
        "sigma_z": "3 mm",
        "sigma_delta": 1e-3,
    }


@pytest.fixture
def read(tmp_path, monkeypatch, beam_keys):
    """Read a scan from files given by name and content; what is not given is a plain default."""
    monkeypatch.chdir(tmp_path)
    names = ",".join(f"R{row}{column}" for row in "1234" for column in "1234")
    defaults = {
        "profiles.csv": "step,plane,position_mm,signal\n1,x,0,1\n",
        "optics.csv": f"step,{names}\n1,{IDENTITY}\n",
    }

    def read(files=None, **keys):
        for name, content in (defaults | (files or {})).items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_scan(
            {"profiles": "profiles.csv", "optics": "optics.csv", "beam": beam_keys} | keys
        )

    return read
