"""A deposit's result as meshes, printed lines and a picture."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..deposition import Depositor
from ..deposition.bandwidth import Bandwidth
from ..grid import Grid
from ..io import Mesh, rz_mesh
from ..postprocess.bunch import Bunch
from ..postprocess.deposit import Deposit, SelfFields, deposit_bunches, self_fields
from ..postprocess.extent import GridChoice
from .descriptions import bandwidth_rule, describe_placement, describe_roundness, joined_names
from .messages import quantity
from .series import Estimator, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def estimator(choice: GridChoice, scheme: str, bandwidth: Bandwidth, fields: bool) -> Estimator:
    """The estimator for these options. Bad ones are refused at once, before any file is read."""
    r_max = 1.0 if choice.r_max is None else choice.r_max
    Grid(r_max, *(choice.z_range or (0.0, 1.0)), choice.nr, choice.nz)
    if not isinstance(bandwidth, str) and len(bandwidth) != 2:
        raise ValueError("--bandwidth takes two lengths in metres, H_R H_Z")
    Depositor(Grid(1.0, 0.0, 1.0, 2, 2), scheme)

    def estimate(bunches: list[Bunch]) -> Result:
        deposits = deposit_bunches(bunches, choice, scheme, bandwidth)
        grid, rho = deposits[0].grid, np.sum([deposit.rho for deposit in deposits], axis=0)
        solved = self_fields(deposits) if fields else None
        attributes = _attributes(deposits, scheme, bandwidth)
        meshes = [rz_mesh("rho", rho, grid, {"L": -3, "T": 1, "I": 1}, attributes)]
        lines = [line for deposit in deposits for line in _describe(deposit, scheme)]
        lines.append(
            f"mesh: {grid.nr} × {grid.nz}, r to {quantity(grid.r_max, 'm')}, "
            f"{quantity(grid.z_max - grid.z_min, 'm')} long "
            f"around z = {quantity((grid.z_min + grid.z_max) / 2, 'm')}"
        )
        if solved is not None:
            meshes += _field_meshes(solved, grid, attributes | {"gamma": solved.gammas})
            lines.append(
                f"fields: γ = {', '.join(f'{gamma:.6g}' for gamma in solved.gammas) or 'none'}; "
                f"largest |Er| {quantity(np.abs(solved.Er).max(), 'V/m')}, "
                f"|Ez| {quantity(np.abs(solved.Ez).max(), 'V/m')}"
            )
        title = f"{joined_names(bunches)} ({scheme})"
        return Result(meshes, lines, lambda: _draw(grid, rho, solved, title))

    return estimate


def _attributes(
    deposits: Sequence[Deposit], scheme: str, bandwidth: Bandwidth
) -> dict[str, object]:
    attributes: dict[str, object] = {
        "scheme": scheme,
        "chargeOutside": sum(deposit.report.outside_charge for deposit in deposits),
    }
    if widths := [h for deposit in deposits for h in deposit.report.bandwidth or ()]:
        attributes["bandwidth"] = widths
        attributes["bandwidthRule"] = bandwidth_rule(bandwidth)
    return attributes


def _field_meshes(fields: SelfFields, grid: Grid, attributes: dict[str, object]) -> list[Mesh]:
    electric: dict[str, Floats | float] = {"r": fields.Er, "t": 0.0, "z": fields.Ez}
    magnetic: dict[str, Floats | float] = {"r": 0.0, "t": fields.Btheta, "z": 0.0}
    return [
        rz_mesh("phi", fields.phi, grid, {"L": 2, "M": 1, "T": -3, "I": -1}, attributes),
        rz_mesh("E", electric, grid, {"L": 1, "M": 1, "T": -3, "I": -1}, attributes),
        rz_mesh("B", magnetic, grid, {"M": 1, "T": -2, "I": -1}, attributes),
    ]


def _describe(deposit: Deposit, scheme: str) -> Iterator[str]:
    bunch, report = deposit.bunch, deposit.report
    yield f"{bunch.reader.name}: charge {quantity(report.charge, 'C')} in {report.count} particles"
    if report.outside_count:
        yield (
            f"  left out: {report.outside_count} outside the mesh, with "
            f"{quantity(report.outside_charge, 'C')}; --r-max and --z-range set its limits"
        )
    yield from describe_placement(bunch)
    if report.bandwidth is None:
        yield f"  scheme {scheme}, no bandwidth"
    else:
        h_r, h_z = (quantity(h, "m") for h in report.bandwidth)
        yield f"  scheme {scheme}, bandwidth h_r = {h_r}, h_z = {h_z}"
    yield from describe_roundness(bunch, deposit.roundness)


def _draw(grid: Grid, rho: Floats, fields: SelfFields | None, title: str) -> "Figure":
    from ..plot.mesh import Panel, plot_meshes

    panels = [Panel(rho, "ρ", "C/m³")]
    if fields is not None:
        panels += [
            Panel(fields.phi, "φ", "V"),
            Panel(fields.Er, "$E_r$", "V/m"),
            Panel(fields.Ez, "$E_z$", "V/m"),
        ]
    return plot_meshes(grid, panels, title)
