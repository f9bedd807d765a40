"""The gun of examples/photogun.py in IMPACT-T 3.1, with the same particles and applied fields.

micromamba create -p DIR -c conda-forge 'impact-t=*=nompi*'    # gives DIR/bin/ImpactTexe
"""

import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.constants import c, e, m_e
from simulated_beams import gun

REST_ENERGY = m_e * c**2 / e  # eV
BIRTH_ENERGY = 1e-3  # eV: behind the cathode IMPACT-T moves the particles with this energy
STEPS = [(3e-4, 2e-12), (3e-3, 5e-12), (0.03, 10e-12), (0.1, gun.LONGEST_STEP)]  # from z, m; dt, s
# The elements: the 3D solver from the start (−5), changes of step (−4), and the field table (105).
INPUT = """1 1
{first_step} 100000 1
6 {count} 1 0 1 1 0.02
{cells} {cells} {cells} 1 0.1 0.1 1e5
166 0 0 {gun.EMISSION_STEPS} {gun.PULSE}
0 0 0 1 1 0 0
0 0 0 1 1 0 0
0 0 0 1 1 0 0
{current} {energy} {rest_energy} -1 1e9 0
0 1 1 -5 0 0 -1000 /
{steps}
0.9 1 1 105 0 1 0 0 1001 0.1 0 0 0 0 0 1 /
"""


def field_table():
    """Ez and then Bz on the axis, each with its slope. The example's fields are paraxial too."""
    z, lines = np.linspace(0, 0.9, 901), []
    for field in (gun.gun(z)[0], gun.solenoid(z)):
        lines.append(f"{len(z)} 0 {z[-1]}")
        lines += [f"{value} {slope} 0 0" for value, slope in np.c_[field, np.gradient(field, z)]]
    return "\n".join(lines) + "\n"


def track(program, count, cells, quiet=True, seed=0):
    """The rms size and the emittance at the screen, m, and the CPU time, s, on cells³."""
    position, momentum, birth = gun.emitted(count, quiet, seed)
    speed = np.sqrt(2 * BIRTH_ENERGY / REST_ENERGY)
    (x, y, _), (ux, uy, _) = position, momentum / (m_e * c)
    columns = x, ux, y, uy, -speed * c * birth, speed, -1 / REST_ENERGY, gun.CHARGE / count
    particles = np.column_stack(np.broadcast_arrays(*columns, np.arange(1, count + 1)))
    text = INPUT.format(
        gun=gun,
        count=count,
        cells=cells,
        first_step=2 * gun.PULSE / gun.EMISSION_STEPS,
        current=-gun.CHARGE * 1e9,
        energy=BIRTH_ENERGY,
        rest_energy=REST_ENERGY,
        steps="\n".join(f"0 1 1 -4 0 1 {z} {dt} 0 /" for z, dt in STEPS),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "partcl.data", particles, header=str(count), comments="")
        (folder / "ImpactT.in").write_text(text)
        (folder / "rfdata1001").write_text(field_table())
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        subprocess.run([program], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        planes = [np.loadtxt(folder / f"fort.{unit}") for unit in (24, 25)]
    z, size, emittance = np.mean(planes, axis=0)[:, [1, 3, 7]].T
    return *gun.at_screen(np.array([z, size, emittance])), seconds
