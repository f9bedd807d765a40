"""Some particles of a species, each of whose quantities is read when it is first used."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..beam import Beam
from .columns import Columns, Values

if TYPE_CHECKING:
    from .dialects import Standard

_ROUNDING = 3e-7  # of single precision


class Chunk:
    """Rows of a species in a file, with the attributes of a `Beam`, in SI.

    Only the records behind the attributes that are used are read. `px`, `py`, `pz` and `id` are
    None if the file lacks them. `live` marks the rows that count, or is None if all do.
    """

    x: Floats
    y: Floats
    z: Floats
    t: Floats
    weight: Floats
    px: Floats | None
    py: Floats | None
    pz: Floats | None
    id: NDArray[np.uint64] | None
    charge: Values
    mass: Values
    live: NDArray[np.bool_] | None

    def __init__(self, dialect: "Standard", columns: Columns) -> None:
        self._dialect, self.columns, self.species = dialect, columns, dialect.name

    def __len__(self) -> int:
        return self.columns.length

    def __getattr__(self, name: str) -> Any:
        if name not in Chunk.__annotations__:
            raise AttributeError(f"a chunk of particles has no attribute {name!r}")
        setattr(self, name, values := self._dialect.read(name, self))
        return values

    def select(self, mask: NDArray[np.bool_] | None) -> "Chunk":
        """The rows where `mask` is true. This chunk must not be used afterwards."""
        if mask is None or np.all(mask):
            return self
        rows = np.flatnonzero(mask)
        chosen = Chunk(self._dialect, self.columns.select(rows))
        for name in Chunk.__annotations__.keys() & vars(self).keys():
            values = getattr(self, name)
            setattr(chosen, name, values[rows] if isinstance(values, np.ndarray) else values)
        return chosen

    def beam(self, momenta: bool = True, ids: bool = False) -> Beam:
        """All the rows as a beam, with momenta and ids if they are wanted and stored."""
        charge, mass = self._common(self.charge), self._common(self.mass)
        return Beam(
            x=self.x,
            y=self.y,
            z=self.z,
            t=self.t,
            weight=self.weight,
            px=self.px if momenta else None,
            py=self.py if momenta else None,
            pz=self.pz if momenta else None,
            id=self.id if ids else None,
            charge=charge,
            mass=mass,
            species=self.species,
            at_cathode=self._dialect.at_cathode,
        )

    def _common(self, values: Values) -> Values:
        return common_value(values, self.weight) if isinstance(values, np.ndarray) else values


def common_value(values: Floats, weight: Floats) -> Values:
    """One number, if all particles that have weight share it to single precision."""
    weighted = values[weight != 0]
    if len(weighted) and np.ptp(weighted) <= _ROUNDING * abs(weighted[0]):
        return float(weighted[0])
    return values
