"""What each code means by its records: from stored columns to the quantities of a beam."""

from ...species import Species
from ..reader import ParticleReader
from ..records import Records
from ..stored import StoredIteration
from . import hipace
from .impactx import ImpactX
from .standard import Standard


def reader_for(
    name: str, iteration: StoredIteration, particle: Species | None, plasma_density: float | None
) -> ParticleReader:
    """The reader of a species. `plasma_density` (m⁻³) is the unit of a normalised HiPACE++ run."""
    stored = iteration.species[name]
    is_hipace = stored.attribute(hipace.MARK)
    if plasma_density and not (is_hipace and stored.attribute(hipace.DENSITY)):
        raise ValueError(
            f"{stored.file} is not HiPACE++ output in normalised units: leave out --plasma-density"
        )
    if is_hipace:
        reader = hipace.hipace(name, iteration, particle, plasma_density)
    elif "position/t" in stored and "position/z" not in stored:
        reader = ImpactX(Records(name, stored, "xyt"), iteration, particle)
    else:
        reader = Standard(Records(name, stored), iteration, particle)
    reader.require_given_particle()
    return reader
