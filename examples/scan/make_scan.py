"""Make the synthetic scan in this folder: python examples/scan/make_scan.py [-o DIR]

A round, hollow beam of 2.5 MeV protons, twisted by a nonlinear lens, crosses three wire scanners
at four settings of a quadrupole doublet. The signals get the faults of real ones.
"""

import argparse
from pathlib import Path

import numpy as np

from openpmd_axikde.beamline import Beamline, magnet

BETA_GAMMA = 0.073048
NORM_EMITTANCE = 0.25e-6  # m
BETA = 1.2  # m
DISPERSION = 0.15  # m
SIGMA_DELTA = 2e-3
STRENGTHS = [(0, 0), (11, -9), (-12, 10), (17, -17)]  # of the two quadrupoles, 1/m²
DRIFTS = [0.15, 0.9, 2.4]  # from the second quadrupole to each scanner, m
ANGLES = {"x": 0.0, "y": np.pi / 2, "u": np.pi / 4}


def make_beam(rng, count):
    """(count, 6) coordinates x, x′, y, y′, z, δ, with the emittance and β above."""
    angle = rng.uniform(0, 2 * np.pi, count)
    ring = 1.5 * np.array([np.cos(angle), np.sin(angle)])
    position = ring + 0.5 * rng.normal(size=(2, count))
    slope = 0.6 * rng.normal(size=(2, count)) - 0.1 * position * (position**2).sum(axis=0)
    beam = np.zeros((count, 6))
    for plane in range(2):
        pair = np.array([position[plane], slope[plane]])
        normalised = np.linalg.solve(np.linalg.cholesky(np.cov(pair)), pair)
        scales = np.sqrt(NORM_EMITTANCE / BETA_GAMMA * np.array([BETA, 1 / BETA]))
        beam[:, 2 * plane : 2 * plane + 2] = normalised.T * scales
    beam[:, 5] = SIGMA_DELTA * rng.normal(size=count)
    beam[:, 0] += DISPERSION * beam[:, 5]
    return beam


def make_optics():
    """The matrix of each step."""
    return [
        Beamline(
            (magnet(0.1, 1, first), magnet(0.3, 1), magnet(0.1, 1, second), magnet(drift, 1))
        ).matrix
        for first, second in STRENGTHS
        for drift in DRIFTS
    ]


def measure(rng, coordinate):
    """Positions in mm and signals, with an offset, a gain, a baseline and noise."""
    pitch = np.round(1e3 * coordinate.std() / 6, 2)
    edges = pitch * np.arange(-30.5, 31)
    counts, _ = np.histogram(1e3 * coordinate, edges)
    signal = counts / counts.max() + rng.uniform(-0.02, 0.02) + 0.005 * rng.normal(size=len(counts))
    offset = np.round(rng.uniform(-3, 3), 1)
    return edges[:-1] + pitch / 2 + offset, rng.uniform(700, 1400) * signal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(7)
    beam = make_beam(rng, 2_000_000)

    optics = ["step," + ",".join(f"R{row}{column}" for row in "1234" for column in "1234")]
    profiles = ["step,plane,position_mm,signal"]
    for step, matrix in enumerate(make_optics(), 1):
        optics.append(f"{step}," + ",".join(f"{value:.7g}" for value in matrix[:4, :4].ravel()))
        for plane, angle in ANGLES.items():
            position, signal = measure(
                rng, beam @ (np.cos(angle) * matrix[0] + np.sin(angle) * matrix[2])
            )
            if (step, plane) == (5, "u"):  # a broken wire
                signal = 5 * rng.normal(size=len(signal))
            if (step, plane) == (8, "x"):  # a missed trigger
                signal[27] = 0
            profiles += [
                f"{step},{plane},{x:.2f},{y:.0f}" for x, y in zip(position, signal, strict=True)
            ]
    for name, lines in (("optics.csv", optics), ("profiles.csv", profiles)):
        (folder / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
