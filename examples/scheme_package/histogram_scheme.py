import numpy as np


def assign(r, z, q, grid):
    """NumPy's histogram, with one bin about each point.

    r and z (m) and q (C) are the particles inside the grid, each (n,). The result is the charge of
    each point in C, (nr, nz).
    """
    edges = [np.r_[-np.inf, (points[1:] + points[:-1]) / 2, np.inf] for points in (grid.r, grid.z)]
    charge = np.histogram2d(r, z, edges, weights=q)[0]
    if grid.periodic_z and grid.centering[1] == "node":  # the two ends are one point
        charge[:, 0] = charge[:, -1] = (charge[:, 0] + charge[:, -1]) / 2
    return charge
