import subprocess
import sys

WITHOUT_THE_EXTRA = """
import pydoc, sys
class Absent:
    def find_spec(name, *others):
        if name in ("torch", "zuko", "pint", "pandas", "pysdds", "python_calamine", "tfs"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
import openpmd_axikde as ak
from openpmd_axikde import *
assert "read_beam(" in pydoc.plain(pydoc.render_doc(ak)) and Grid is ak.Grid
ak.read_scan("scan.toml")
"""


def test_help_and_star_import_without_the_tomography_extra():
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_EXTRA], capture_output=True, text=True
    )
    assert 'pip install ".[tomography]"' in result.stderr.splitlines()[-1]
    assert "line 11" in result.stderr
