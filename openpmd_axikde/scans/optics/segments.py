"""Cheetah's segments, to first order."""

from typing import Any

import numpy as np

from ...beamline import Element
from ...species import find_species
from ..settings import BeamSettings
from .lattice import Lattice


def find_segments(optics: Any) -> dict[str | None, Any]:
    """The segments in the value of the key `optics`, by their steps; empty if it names files."""
    named = optics if isinstance(optics, dict) else {None: optics}
    if not all(hasattr(one, "flattened") for one in named.values()):
        return {}
    return {None if step is None else str(step): one for step, one in named.items()}


def read_segment(segment: Any, beam: BeamSettings) -> list[Lattice]:
    """One lattice, or one for each of the steps 1, 2, … along a segment's vector of settings."""
    import cheetah
    import torch
    from scipy.constants import e

    def tensor(value: float) -> Any:
        return torch.tensor(value, dtype=torch.float64)

    species = cheetah.Species(
        "beam",
        num_elementary_charges=tensor(find_species(beam.species).charge / e),
        mass_eV=tensor(beam.rest_energy),
    )
    energy = tensor(beam.gamma * beam.rest_energy)
    names, matrices, lengths = [], [], []
    with torch.no_grad():
        for element in segment.flattened().clone().to("cpu", torch.float64).elements:
            before = _scales(energy.numpy() / beam.rest_energy)
            try:
                matrix = element.first_order_transfer_map(energy, species)[..., :6, :6].numpy()
            except NotImplementedError:
                if element.length.any():
                    raise ValueError(
                        f"Cheetah has no matrix for {type(element).__name__} {element.name}; "
                        "replace it with a CustomTransferMap"
                    ) from None
                matrix = np.eye(6)  # a space-charge kick, which the fit brings itself
            if isinstance(element, cheetah.Cavity):
                reference = cheetah.ParameterBeam.from_parameters(
                    energy=energy, species=species, dtype=torch.float64
                )
                energy = element.track(reference).energy
            after = _scales(energy.numpy() / beam.rest_energy)
            names.append(element.name)
            matrices.append(after[..., :, None] * matrix / before[..., None, :])
            lengths.append(element.length.numpy()[..., None, None])
    if not names:
        raise ValueError("the Cheetah segment has no elements")
    settings = np.array(np.broadcast_arrays(*matrices, *lengths)).reshape(2, len(names), -1, 6, 6)
    return [
        Lattice(
            "the Cheetah segment",
            names,
            list(map(Element, own_matrices, own_lengths[:, 0, 0].tolist())),
            step=str(step) if settings.shape[2] > 1 else None,
        )
        for step, (own_matrices, own_lengths) in enumerate(np.moveaxis(settings, 2, 0), 1)
    ]


def _scales(gamma: Any) -> Any:
    """Our coordinates over Cheetah's, whose last two are τ = −z/β and ΔE/pc = β·δ, (..., 6)."""
    beta = np.sqrt(1 - gamma**-2.0)
    return np.stack([np.ones_like(beta)] * 4 + [-beta, 1 / beta], axis=-1)
