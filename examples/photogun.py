"""Track a bunch from the cathode of a DC photogun through a solenoid, and read its emittance.

100 pC leave a flat-top spot of 1.5 mm radius in 20 ps. The gun's field falls from 10 MV/m to zero
over 0.1 m (500 kV), and the screen is at 0.78 m. The mesh is fitted to the bunch at every step.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.constants import c, e, m_e
from scipy.special import ndtri
from scipy.stats import qmc

import openpmd_axikde as ak
from openpmd_axikde.plot.style import new_figure, save_figure

CHARGE, SPOT_RADIUS, PULSE = -100e-12, 1.5e-3, 20e-12  # C, m, s
MEAN_TRANSVERSE_ENERGY = 0.1 * e  # J
GUN_FIELD, GUN_LENGTH = -10e6, 0.1  # V/m, m
SOLENOID_FIELD, SOLENOID_START, SOLENOID_LENGTH = 55e-3, 0.12, 0.2  # T, m, m
SCREEN = 0.78  # m
EMISSION_STEPS, LONGEST_STEP = 40, 20e-12  # s


def gun(z):
    """Ez on the axis, V/m, and its slope along z."""
    phase = np.pi * np.clip(z / GUN_LENGTH, 0, 1)
    return GUN_FIELD * (1 + np.cos(phase)) / 2, -GUN_FIELD * np.pi / GUN_LENGTH * np.sin(phase) / 2


def solenoid(z):
    """Bz on the axis, T."""
    return (
        SOLENOID_FIELD * np.sin(np.pi * np.clip((z - SOLENOID_START) / SOLENOID_LENGTH, 0, 1)) ** 2
    )


def emitted(count, quiet, seed):
    """The positions, m, and momenta, kg·m/s, each (3, n), and the sorted times of birth, s."""
    random = np.random.default_rng(seed)
    draws = qmc.Halton(5, seed=seed).random(count) if quiet else random.random((count, 5))
    time, area, turn, *thermal = draws[np.argsort(draws[:, 0])].T
    radius, angle, zero = SPOT_RADIUS * np.sqrt(area), 2 * np.pi * turn, np.zeros(count)
    position = np.array([radius * np.cos(angle), radius * np.sin(angle), zero])
    momentum = np.array([*np.sqrt(m_e * MEAN_TRANSVERSE_ENERGY) * ndtri(thermal), zero])
    return position, momentum, PULSE * time


def lorentz_factor(momentum):
    return np.sqrt(1 + np.einsum("in,in->n", momentum, momentum) / (m_e * c) ** 2)


def space_charge_kick(position, momentum, q, dt, shape, deposit_options):
    x, y, z = position
    margin = 0.05 * np.ptp(z) + 1e-9
    r_max = 1.1 * np.sqrt(np.max(x * x + y * y))
    grid = ak.Grid(r_max, max(z.min() - margin, 0), z.max() + margin, *shape)
    rho = ak.deposit(x, y, z, q, grid, **deposit_options)
    fields = ak.space_charge_fields(rho, grid, lorentz_factor(momentum).mean(), cathode_z=0)
    fields.kick(x, y, z, *momentum, charge=-e, mass=m_e, dt=dt)


def applied_kick(position, momentum, dt):
    """The paraxial gun and solenoid, in the frame that turns at the Larmor frequency."""
    field, slope = gun(position[2])
    focusing = (e * solenoid(position[2]) / 2) ** 2 / (m_e * lorentz_factor(momentum))
    momentum[:2] += dt * (e * slope / 2 - focusing) * position[:2]
    momentum[2] -= dt * e * field


def size_and_emittance(position, momentum):
    """The rms size and the normalised emittance, m, averaged over x and y."""
    x, p = position[:2].ravel(), momentum[:2].ravel() / (m_e * c)
    return np.sqrt(x @ x / len(x)), np.sqrt(max((x @ x) * (p @ p) - (x @ p) ** 2, 0)) / len(x)


def track(scheme="axikde", count=2000, shape=(33, 65), quiet=True, seed=0, **deposit_options):
    """The mean z, the rms size and the emittance along the way, in m, (3, steps)."""
    position, momentum, birth = emitted(count, quiet, seed)
    time, history = 0.0, [(0.0, *size_and_emittance(position, momentum))]
    while history[-1][0] < SCREEN:
        dt = np.clip(time / EMISSION_STEPS, PULSE / EMISSION_STEPS, LONGEST_STEP)
        time += dt
        # Those born during this step feel only the rest of it, and no space charge yet.
        old, born = np.searchsorted(birth, [time - dt, time])
        x, p = position[:, :born], momentum[:, :born]
        steps = np.minimum(time - birth[:born], dt)
        x += steps / 2 * p / (m_e * lorentz_factor(p))
        applied_kick(x, p, steps / 2)
        if old:
            options = {"scheme": scheme, **deposit_options}
            space_charge_kick(x[:, :old], p[:, :old], CHARGE / count, dt, shape, options)
        applied_kick(x, p, steps / 2)
        x += steps / 2 * p / (m_e * lorentz_factor(p))
        history.append((position[2].mean(), *size_and_emittance(position, momentum)))
    return np.transpose(history)


def at_screen(history):
    """The rms size and the emittance at the screen, m."""
    return tuple(np.interp(SCREEN, history[0], curve) for curve in history[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the converged run")
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the picture")
    options = parser.parse_args()
    runs = {f"{scheme}, 2,000 particles": track(scheme) for scheme in ("cic", "axikde")}
    if not options.quick:
        runs["cic, 100,000 particles"] = track("cic", 100_000, (129, 257))

    figure = new_figure(9, 3.4)
    left, right = figure.subplots(1, 2)
    for name, history in runs.items():
        size, emittance = at_screen(history)
        print(f"{name}: rms size {1e3 * size:.3f} mm, emittance {1e6 * emittance:.3f} µm")
        left.plot(history[0], 1e3 * history[1], label=name)
        right.plot(history[0], 1e6 * history[2])
    left.set(xlabel="z (m)", ylabel="rms size (mm)")
    right.set(xlabel="z (m)", ylabel="normalised emittance (µm)")
    left.legend()
    save_figure(figure, options.output / "photogun.png")
    print(f"Wrote {options.output / 'photogun.png'}")


if __name__ == "__main__":
    main()
