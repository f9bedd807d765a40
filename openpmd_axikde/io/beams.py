"""Writing a beam in the form that a simulation code loads."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import openpmd_api

from ..beam import Particles, as_beam
from .layouts import CODES, BeamLayout, ByPath, Pieces, WholeBeam
from .output import SCALAR, create_series, declare, set_attributes, set_dimension, store
from .stored import CHUNK_SIZE


def write_beam(
    beam: Particles,
    path: str | os.PathLike[str],
    code: str = "openpmd",
    attributes: Mapping[str, object] | None = None,
) -> None:
    """Write the beam as an openPMD file, whole or not at all.

    The default form holds the beam at one time, and loads in WarpX, FBPIC, Wake-T, openPMD-viewer
    and ParticleGroup. `code="impactx"` and `"cheetah"` hold it at one plane. The beam is drifted
    as needed. `attributes` go to the file's root: text, numbers, or anything else as JSON.
    """
    pieces = as_beam(beam).split(CHUNK_SIZE)
    write_pieces(lambda: pieces, Path(path).expanduser(), code, attributes or {})


def write_pieces(
    pieces: Pieces, path: Path, code: str, attributes: Mapping[str, object]
) -> WholeBeam:
    """`write_beam` for a beam that is never all in memory. No piece may be empty."""
    layout_for = CODES.get(code.lower().replace("_", "-"))
    if layout_for is None:
        raise ValueError(f"unknown code {code!r}: choose {', '.join(CODES)}")
    whole = WholeBeam(pieces)
    layout = layout_for(whole)
    template = layout.columns(next(iter(pieces())), 0)
    sizes = [8 * whole.count * np.ndim(values) for values in template.values()]
    with (
        create_series(path, attributes) as draft,
        draft.iteration(0, layout.time, 0.0, sizes) as iteration,
    ):
        group = iteration.particles[layout.name]
        set_attributes(group, layout.attributes)
        _store_species(group, layout, template, whole)
    return whole


def _store_species(
    group: openpmd_api.ParticleSpecies, layout: BeamLayout, template: ByPath, whole: WholeBeam
) -> None:
    arrays = {}
    for path, values in template.items():
        name, _, axis = path.partition("/")
        dimension, power = layout.records.get(name, ({}, 0))
        declare(group[name][axis or SCALAR], values, (whole.count,))
        set_dimension(group[name], dimension)
        group[name].set_attribute("macroWeighted", np.uint32(name in ("weighting", "weight")))
        group[name].set_attribute("weightingPower", float(power))
        if np.ndim(values):
            arrays[path] = group[name][axis or SCALAR]

    first = 0
    ends: dict[str, list[float]] = {axis: [] for axis in group["position"]}
    for piece in whole.pieces():
        columns = layout.columns(piece, first)
        for path, component in arrays.items():
            store(component, np.asarray(columns[path]), first)
        group.series_flush()
        first += len(piece)
        for axis, seen in ends.items():
            where, offset = columns[f"position/{axis}"], columns[f"positionOffset/{axis}"]
            seen += np.min(where) + offset, np.max(where) + offset
    _store_patch(group.particle_patches, whole.count, ends)


def _store_patch(
    patches: openpmd_api.Particle_Patches, count: int, ends: Mapping[str, list[float]]
) -> None:
    """One patch that holds every particle."""
    patch: dict[tuple[str, str], np.generic] = {
        ("numParticles", SCALAR): np.uint64(count),
        ("numParticlesOffset", SCALAR): np.uint64(0),
    }
    for axis, seen in ends.items():
        patch["offset", axis] = np.min(seen)
        patch["extent", axis] = np.nextafter(np.max(seen), np.inf) - np.min(seen)
    for (name, axis), value in patch.items():
        patches[name][axis].reset_dataset(openpmd_api.Dataset(value.dtype, [1]))
        patches[name][axis].store(0, value)
    for name in ("offset", "extent"):
        set_dimension(patches[name], {"L": 1})
