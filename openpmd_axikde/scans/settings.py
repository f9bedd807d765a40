"""The keys of scan.toml, which template.toml explains. Once parsed they are SI, energies eV."""

import functools
import math
import re
import tomllib
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
)
from scipy.constants import c, e

from ..species import find_species
from .schema import Section, choice, describe, quantity, whole
from .units import parse_emittance, unit_factor

MAX_PARTICLES = 50_000_000
DISPERSION_KEYS = ("dispersion_x", "dispersion_xp", "dispersion_y", "dispersion_yp")


def _text(value: Any) -> str:
    if type(value) not in (str, int, float, Decimal) or not str(value).strip():
        raise ValueError("expected a name in quotes")
    return str(value).strip()


_Item = TypeVar("_Item")
_Several = Annotated[
    tuple[_Item, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
_Text = Annotated[str, BeforeValidator(_text)]
_Number = Annotated[float, quantity("", "")]
_Fraction = Annotated[_Number, Field(ge=0)]
_Metres = Annotated[float, quantity("m", "m")]
_Length = Annotated[_Metres, Field(gt=0)]
_Distance = Annotated[_Metres, Field(ge=0)]
_Width = Annotated[float, quantity("m", "mm"), Field(ge=0)]
_Pixel = Annotated[float, quantity("m", "um"), Field(gt=0)]
_Slope = Annotated[float, quantity("rad", "")]
_Energy = Annotated[float, quantity("eV", "MeV"), Field(gt=0)]
_Current = Annotated[float, quantity("A", "A")]
_Emittance = Annotated[float, BeforeValidator(parse_emittance), Field(gt=0)]


@dataclass(frozen=True, kw_only=True)
class FileEntry(Section):
    """A file, or a pattern of files, and the labels that the file itself does not hold."""

    file: _Text
    sheet: _Text | None = None
    step: _Text | None = None
    shot: _Text | None = None
    plane: Annotated[str, choice("x", "y", "u")] | None = None

    @property
    def labels(self) -> dict[str, str]:
        """Those of step, shot and plane that are given."""
        return {name: label for name in ("step", "shot", "plane") if (label := vars(self)[name])}


_File = Annotated[
    FileEntry, BeforeValidator(lambda value: value if isinstance(value, dict) else {"file": value})
]


@dataclass(frozen=True, kw_only=True)
class BeamSettings(Section):
    """The particles, and what a wire cannot measure. Dispersion is per δ = Δp/p."""

    species: Annotated[_Text, AfterValidator(lambda name: find_species(name).name)]
    total_energy: _Energy | None = None
    kinetic_energy: _Energy | None = None
    momentum: Annotated[float, quantity("eV/c", "MeV/c"), Field(gt=0)] | None = None
    charge: Annotated[float, quantity("C", "pC")] | None = None
    sigma_z: Annotated[float, quantity("m", "mm"), Field(gt=0)] | None = None
    current: Annotated[float, quantity("A", "mA")] | None = None
    sigma_delta: _Fraction | None = None
    chirp: Annotated[float, quantity("1/m", "1/m")] = 0.0
    shape: Annotated[str, choice("gaussian", "uniform", "parabolic")] = "gaussian"
    dispersion_x: _Metres | None = None
    dispersion_xp: _Slope | None = None
    dispersion_y: _Metres | None = None
    dispersion_yp: _Slope | None = None

    def __post_init__(self) -> None:
        if [self.total_energy, self.kinetic_energy, self.momentum].count(None) != 2:
            raise ValueError("[beam] needs exactly one of total_energy, kinetic_energy, momentum")
        if self.energy <= 0:
            raise ValueError(
                f"total_energy in [beam] does not exceed the rest energy of {self.species}, "
                f"{self.rest_energy / 1e6:.6g} MeV; did you mean kinetic_energy?"
            )
        if 0 in (self.charge, self.current):
            raise ValueError("charge or current in [beam] must not be zero; leave it out instead")
        if self.current is not None and self.charge is not None:
            raise ValueError("[beam] takes the charge of a bunch or a steady current, not both")
        if (self.sigma_delta or 0) > 0.15:
            raise ValueError(
                f"sigma_delta in [beam] is a fraction, at most 0.15; "
                f'did you mean "{self.sigma_delta:g} %"?'
            )

    @property
    def rest_energy(self) -> float:
        """mc², eV."""
        return find_species(self.species).mass * c**2 / e

    @property
    def energy(self) -> float:
        """The kinetic energy, eV, whichever key gave it."""
        if self.momentum is not None:
            return math.hypot(self.momentum, self.rest_energy) - self.rest_energy
        return self.kinetic_energy or (self.total_energy or 0.0) - self.rest_energy

    @property
    def gamma(self) -> float:
        return 1 + self.energy / self.rest_energy

    @property
    def beta_gamma(self) -> float:
        return math.sqrt(self.energy * (self.energy + 2 * self.rest_energy)) / self.rest_energy

    @property
    def rigidity(self) -> float:
        """|Bρ|, T·m."""
        species = find_species(self.species)
        return self.beta_gamma * species.mass * c / abs(species.charge)


@dataclass(frozen=True, kw_only=True)
class DetectorSettings(Section):
    """How positions were measured."""

    position_unit: (
        Annotated[float, BeforeValidator(lambda unit: unit_factor(_text(unit), "m"))] | None
    ) = None
    scale_x: _Number = 1.0
    scale_y: _Number = 1.0
    scale_u: _Number = 1.0
    wire_width: _Width = 0.0
    resolution: _Width = 0.0
    sampling: Annotated[str, choice("bin", "point")] | None = None
    saturation: _Number | None = None

    def __post_init__(self) -> None:
        if 0 in (self.scale_x, self.scale_y, self.scale_u):
            raise ValueError("a scale in [detector] must not be zero")


@dataclass(frozen=True, kw_only=True)
class Quadrupole(Section):
    length: _Length
    drift: _Distance
    positive_focuses: Annotated[str, choice("x", "y")] = "x"


@dataclass(frozen=True, kw_only=True)
class Solenoid(Section):
    length: _Length | None = None
    field_map: _Text | None = None
    map_current: _Current | None = None
    drift: _Distance

    def __post_init__(self) -> None:
        if (self.length is None) == (self.field_map is None):
            raise ValueError("[solenoid] needs either a length or a field_map")


@dataclass(frozen=True, kw_only=True)
class ElementSettings(Section):
    """One entry of [[elements]]."""

    type: Annotated[str, choice("drift", "quadrupole", "solenoid", "matrix", "detector")]
    name: _Text | None = None
    length: _Distance | None = None
    strength: _Text | None = None
    matrix: tuple[tuple[_Number, ...], ...] | None = None
    field_map: _Text | None = None
    map_current: _Current | None = None

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value is not None}
        needed, optional = {
            "drift": ({"length"}, set()),
            "quadrupole": ({"length"}, {"strength"}),
            "solenoid": (
                {"field_map" if self.field_map else "length"},
                {"strength", "map_current"},
            ),
            "matrix": ({"length", "matrix"}, set()),
            "detector": ({"name"}, set()),
        }[self.type]
        title = f"the {self.type}{f' {self.name}' if self.name else ''} in [[elements]]"
        if missing := needed - given:
            raise ValueError(f"{title} needs a {min(missing)}")
        if extra := given - needed - optional - {"type", "name"}:
            raise ValueError(f"{title} takes no {min(extra)}")
        if "strength" in optional and (self.length == 0 or not (self.strength or self.name)):
            raise ValueError(f"{title} needs a length above zero, and a strength or a name")
        rows = self.matrix
        if rows is not None and {len(rows), *map(len, rows)} not in ({4}, {6}):
            raise ValueError(f"{title} must have 4 rows of 4 numbers, or 6 of 6")


@dataclass(frozen=True, kw_only=True)
class LatticeSettings(Section):
    """The elements at whose exits the beam is wanted, and is measured."""

    start: _Text | None = None
    end: _Text | None = None


@dataclass(frozen=True, kw_only=True)
class ScreenEntry(Section):
    """A file or a pattern of images, and their camera."""

    file: _Text
    step: _Text | None = None
    pixel: _Pixel
    pixel_y: _Pixel | None = None
    background: _Text | None = None
    saturation: _Number | None = None


@dataclass(frozen=True, kw_only=True)
class Cleaning(Section):
    """Which cleaning is done, and the profiles that are to be left out or kept."""

    baseline: StrictBool = True
    centre: StrictBool = True
    holes: StrictBool = True
    ghosts: StrictBool = True
    halo: StrictBool = True
    dead: StrictBool = True
    crop: StrictBool = True
    noise: Annotated[_Number, Field(gt=0)] | None = None
    exclude: _Several[_Text] = ()
    keep: _Several[_Text] = ()


@dataclass(frozen=True, kw_only=True)
class FitSettings(Section):
    method: Annotated[str, choice("ment-flow", "ment", "gpsr")] = "ment-flow"
    axisymmetric: StrictBool | None = None
    dimensions: Annotated[int, choice("4", "6")] = 4
    seed: Annotated[int, whole(0, 2**32 - 1)] = 0
    particles: Annotated[int, whole(10, MAX_PARTICLES)] = 100_000
    space_charge: StrictBool = True

    def __post_init__(self) -> None:
        if self.axisymmetric and self.dimensions == 6:
            raise ValueError("axisymmetric in [fit] needs dimensions = 4")


@dataclass(frozen=True, kw_only=True)
class _Ellipses(Section):
    beta_x: _Length
    alpha_x: _Number = 0.0
    beta_y: _Length
    alpha_y: _Number = 0.0

    def twiss(self, plane: str) -> tuple[float, float]:
        """β (m) and α of "x" or "y"."""
        return (self.beta_x, self.alpha_x) if plane == "x" else (self.beta_y, self.alpha_y)


@dataclass(frozen=True, kw_only=True)
class PriorSettings(_Ellipses):
    norm_emittance_x: _Emittance
    norm_emittance_y: _Emittance


@dataclass(frozen=True, kw_only=True)
class Design(_Ellipses):
    at: _Text | None = None


@dataclass(frozen=True, kw_only=True)
class Errors(Section):
    """Relative 1σ errors that the intervals include."""

    magnets: _Fraction = 0.0
    energy: _Fraction = 0.0
    scale: _Fraction = 0.0
    charge: _Fraction = 0.05
    sigma_z: _Fraction = 0.1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value >= 1:
                raise ValueError(f'{name} in [errors] is a fraction; did you mean "{value:g} %"?')


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Section):
    places: _Several[_Text] = ()
    leave_one_out: StrictBool = False


@dataclass(frozen=True, kw_only=True)
class Settings(Section):
    """The content of a scan.toml."""

    profiles: _Several[_File] = ()
    optics: _Several[_File] = ()
    u_angle: Annotated[float, quantity("rad", "deg")] | None = None
    beam: BeamSettings
    detector: DetectorSettings = DetectorSettings()
    quadrupole: Quadrupole | None = None
    solenoid: Solenoid | None = None
    elements: _Several[ElementSettings] = ()
    lattice: LatticeSettings = LatticeSettings()
    screens: _Several[ScreenEntry] = ()
    cleaning: Cleaning = Cleaning()
    fit: FitSettings = FitSettings()
    prior: PriorSettings | None = None
    errors: Errors = Errors()
    design: Design | None = None
    report: ReportSettings = ReportSettings()

    def __post_init__(self) -> None:
        if not self.profiles and not self.screens:
            raise ValueError('profiles is missing; add for example profiles = "profiles.csv"')
        if sum(map(bool, (self.quadrupole, self.solenoid, self.elements))) > 1:
            raise ValueError("give only one of [quadrupole], [solenoid] and [[elements]]")
        sigma_z, sigma_delta = self.beam.sigma_z or 0, self.beam.sigma_delta or 0
        if self.fit.dimensions == 6 and not sigma_z:
            raise ValueError("with dimensions = 6, [beam] needs sigma_z for the prior")
        if self.fit.dimensions == 6 and sigma_delta <= abs(self.beam.chirp) * sigma_z:
            raise ValueError(
                "with dimensions = 6, sigma_delta is the prior's, and must exceed |chirp|·sigma_z"
            )
        if abs(self.u_angle or 0) > math.tau:
            raise ValueError(f'u_angle is over a full turn; did you mean "{self.u_angle:g} deg"?')

    @property
    def line(self) -> tuple[ElementSettings, ...]:
        """The [[elements]], or the two that a [quadrupole] or a [solenoid] stands for."""
        table = self.solenoid or self.quadrupole
        if table is None:
            return self.elements
        kind = "solenoid" if self.solenoid else "quadrupole"
        keys = {name: vars(table).get(name) for name in ("length", "field_map", "map_current")}
        drift = ElementSettings(type="drift", length=table.drift)
        return ElementSettings(type=kind, name=kind, **keys), drift


@functools.cache
def _validator() -> TypeAdapter[Settings]:
    return TypeAdapter(Settings)


def parse_settings(values: dict[str, Any]) -> Settings:
    """Check and convert the keys of a scan.toml, given as `tomllib` returns them."""
    try:
        return _validator().validate_python(values)
    except ValidationError as error:
        # A mistyped key also shows as a missing one, and says more.
        found = sorted(error.errors(), key=lambda one: one["type"] == "missing")
        raise ValueError("\n".join(describe(one) for one in found[:5])) from None


def read_settings(path: Path) -> Settings:
    """Read a scan.toml; errors name the file, the key and a fix."""
    try:
        content = path.read_text(encoding="utf-8-sig")
        return parse_settings(tomllib.loads(content, parse_float=Decimal))  # step 1.10 is not 1.1
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # As a literal, the line shows what is invisible, such as a no-break space.
        number = re.search(r"at line (\d+)", str(error))
        lines = content.split("\n")
        where = f" in {lines[int(number[1]) - 1][:80]!r}" if number else ""
        raise ValueError(
            f"{path} is not valid TOML: {error}{where}. Names and quantities take straight "
            'quotes, as in sigma_z = "0.6 mm", numbers start with a digit, and paths take forward '
            "slashes"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
