"""What each code means by its records: from stored columns to quantities in SI."""

from ...species import Species
from ..stored import StoredIteration
from . import hipace
from .components import Components
from .impactx import ImpactX
from .standard import Standard

__all__ = ["Standard", "dialect_of"]


def dialect_of(
    name: str, iteration: StoredIteration, particle: Species | None, plasma_density: float | None
) -> Standard:
    """The dialect of a species. `plasma_density` (m⁻³) is the unit of a normalised HiPACE++ run."""
    stored = iteration.species[name]
    is_hipace = stored.attribute(hipace.MARK)
    if plasma_density and not (is_hipace and stored.attribute(hipace.DENSITY)):
        raise ValueError(
            f"{stored.file} is not HiPACE++ output in normalised units: leave out --plasma-density"
        )
    if is_hipace:
        dialect = hipace.hipace(name, iteration, particle, plasma_density)
    elif "position/t" in stored.paths and "position/z" not in stored.paths:
        dialect = ImpactX(Components(name, stored, ImpactX.axes), iteration, particle)
    else:
        dialect = Standard(Components(name, stored), iteration, particle)
    dialect.require_given_particle()
    return dialect
