"""The keys of scan.toml. Values are SI once parsed, with energies in eV."""

# ruff: noqa: RUF009 (`key` returns a dataclass field)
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
from .schema import Section, choice, describe, key, quantity, template_lines, whole
from .units import parse_emittance, unit_factor

MAX_PARTICLES = 50_000_000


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

    file: _Text = key("ws1.csv", "")
    sheet: _Text | None = key("Sheet1", "", None)
    step: _Text | None = key("WS1", "", None)
    shot: _Text | None = key(1, "", None)
    plane: Annotated[str, choice("x", "y", "u")] | None = key("x", "", None)

    @property
    def labels(self) -> dict[str, str]:
        """Those of step, shot and plane that are given."""
        return {name: label for name in ("step", "shot", "plane") if (label := vars(self)[name])}


_File = Annotated[
    FileEntry, BeforeValidator(lambda value: value if isinstance(value, dict) else {"file": value})
]


@dataclass(frozen=True, kw_only=True)
class BeamSettings(Section):
    usual = ("total_energy", "charge", "sigma_z", "sigma_delta")

    species: Annotated[_Text, AfterValidator(lambda name: find_species(name).name)] = key(
        "electron", "or proton, H-, positron, ..."
    )
    total_energy: _Energy | None = key("135 MeV", "give one of these three", None)
    kinetic_energy: _Energy | None = key("2.5 MeV", "of one particle", None)
    momentum: Annotated[float, quantity("eV/c", "MeV/c"), Field(gt=0)] | None = key(
        "68 MeV/c", "likewise", None
    )
    charge: Annotated[float, quantity("C", "pC")] | None = key(
        "250 pC", "of the bunch; the species sets its sign", None
    )
    sigma_z: Annotated[float, quantity("m", "mm"), Field(gt=0)] | None = key(
        "0.6 mm", "rms length in the lab frame", None
    )
    current: Annotated[float, quantity("A", "mA")] | None = key(
        "30 mA", "of an unbunched beam, in place of those two", None
    )
    sigma_delta: _Fraction | None = key(1e-3, "rms Δp/p, chirp included", None)
    chirp: Annotated[float, quantity("1/m", "1/m")] = key(
        "0 1/m", "dδ/dz; the head is at z > 0", 0.0
    )
    shape: Annotated[str, choice("gaussian", "uniform", "parabolic")] = key(
        "gaussian", "or uniform, parabolic", "gaussian"
    )
    dispersion_x: _Metres | None = key("0 m", "per Δp/p, where the matrices start", None)
    dispersion_xp: _Slope | None = key(0, "its slope", None)
    dispersion_y: _Metres | None = key("0 m", "likewise in y", None)
    dispersion_yp: _Slope | None = key(0, "its slope", None)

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
    position_unit: (
        Annotated[float, BeforeValidator(lambda unit: unit_factor(_text(unit), "m"))] | None
    ) = key("mm", "where the files name none", None)
    scale_x: _Number = key(0.7071, "distance along x per unit of position", 1.0)
    scale_y: _Number = key(0.7071, "a negative scale mirrors the axis", 1.0)
    scale_u: _Number = key(1, "likewise along u", 1.0)
    wire_width: _Width = key("30 um", "diameter of the wire", 0.0)
    resolution: _Width = key("10 um", "rms blur of a screen or a wire", 0.0)
    sampling: Annotated[str, choice("bin", "point")] | None = key(
        "point", "for wires; bin for pixels and histograms", None
    )
    saturation: _Number | None = key(1023, "the signal at which wires clip", None)

    def __post_init__(self) -> None:
        if 0 in (self.scale_x, self.scale_y, self.scale_u):
            raise ValueError("a scale in [detector] must not be zero")


@dataclass(frozen=True, kw_only=True)
class Quadrupole(Section):
    length: _Length = key("0.108 m", "effective length")
    drift: _Distance = key("2.2 m", "from its exit to the wire")
    positive_focuses: Annotated[str, choice("x", "y")] = key(
        "x", "the plane that k > 0 focuses", "x"
    )


@dataclass(frozen=True, kw_only=True)
class Solenoid(Section):
    usual = ("length",)

    length: _Length | None = key("0.2 m", "effective length, ∫B² dz over the peak's B²", None)
    field_map: _Text | None = key("solenoid.csv", "in place of it: z_mm, field_T on the axis", None)
    map_current: _Current | None = key("100 A", "at which the map was measured", None)
    drift: _Distance = key("1.2 m", "from its exit, or the map's end, to the detector")

    def __post_init__(self) -> None:
        if (self.length is None) == (self.field_map is None):
            raise ValueError("[solenoid] needs either a length or a field_map")


@dataclass(frozen=True, kw_only=True)
class ElementSettings(Section):
    type: Annotated[str, choice("drift", "quadrupole", "solenoid", "matrix", "detector")] = key(
        "quadrupole", "or drift, solenoid, matrix, detector"
    )
    name: _Text | None = key("Q1", "of its column in the optics, or of the detector", None)
    length: _Distance | None = key("0.1 m", "for all but detectors", None)
    strength: _Text | None = key("5 T/m", "if it is the same in all steps", None)
    matrix: tuple[tuple[_Number, ...], ...] | None = key([], "4 rows of 4, or 6 of 6", None)
    field_map: _Text | None = key("solenoid.csv", "of a solenoid, in place of its length", None)
    map_current: _Current | None = key("100 A", "at which the map was measured", None)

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
    start: _Text | None = key("MARKER1", "the beam is given at this element's exit", None)
    end: _Text | None = key("WS1", "the wire, if there is one file or page a step", None)


@dataclass(frozen=True, kw_only=True)
class ScreenEntry(Section):
    file: _Text = key("screen_{step}.png", "PNG, TIFF, .npy or a table; the top row is +y")
    step: _Text | None = key(3, "unless the file name holds {step}", None)
    pixel: _Pixel = key("12 um", "size of a pixel at the beam")
    pixel_y: _Pixel | None = key("17 um", "if it differs", None)
    background: _Text | None = key("dark_*.png", "frames without beam", None)
    saturation: _Number | None = key(4095, "the count at which pixels clip", None)


@dataclass(frozen=True, kw_only=True)
class Cleaning(Section):
    baseline: StrictBool = key(False, "the signals have none", True)
    centre: StrictBool = key(False, "positions are already measured from the axis", True)
    holes: StrictBool = key(False, "keep dropouts and spikes as data", True)
    ghosts: StrictBool = key(False, "keep every side peak", True)
    halo: StrictBool = key(False, "fit no common halo to the tails", True)
    dead: StrictBool = key(False, "keep weak channels and shots", True)
    crop: StrictBool = key(False, "keep empty stretches far from the beam", True)
    noise: Annotated[_Number, Field(gt=0)] | None = key(
        "1 %", "of the peak, in place of the estimate", None
    )
    exclude: _Several[_Text] = key(["3", "4 y", "2 x 5"], "step [plane [shot]]", ())
    keep: _Several[_Text] = key(["1 u"], "never judge these dead or ghosts", ())


@dataclass(frozen=True, kw_only=True)
class FitSettings(Section):
    method: Annotated[str, choice("ment-flow", "ment", "gpsr")] = key(
        "ment-flow", "or ment, gpsr", "ment-flow"
    )
    axisymmetric: StrictBool | None = key(True, "a round beam; scans in one plane suffice", None)
    dimensions: Annotated[int, choice("4", "6")] = key(4, "6 also fits z and δ, by R15 and R16", 4)
    seed: Annotated[int, whole(0, 2**32 - 1)] = key(0, "the same seed gives the same beam", 0)
    particles: Annotated[int, whole(10, MAX_PARTICLES)] = key(100_000, "in the beam file", 100_000)
    space_charge: StrictBool = key(False, "ignore the beam's own field", True)

    def __post_init__(self) -> None:
        if self.axisymmetric and self.dimensions == 6:
            raise ValueError("axisymmetric in [fit] needs dimensions = 4")


@dataclass(frozen=True, kw_only=True)
class _Ellipses(Section):
    beta_x: _Length = key("2 m", "the Twiss values in x")
    alpha_x: _Number = key(0, "likewise", 0.0)
    beta_y: _Length = key("2 m", "and in y")
    alpha_y: _Number = key(0, "likewise", 0.0)

    def twiss(self, plane: str) -> tuple[float, float]:
        """β (m) and α of "x" or "y"."""
        return (self.beta_x, self.alpha_x) if plane == "x" else (self.beta_y, self.alpha_y)


@dataclass(frozen=True, kw_only=True)
class PriorSettings(_Ellipses):
    norm_emittance_x: _Emittance = key("0.5 um", "normalised, rms; or in mm mrad")
    norm_emittance_y: _Emittance = key("0.5 um", "likewise")


@dataclass(frozen=True, kw_only=True)
class Design(_Ellipses):
    at: _Text | None = key("WS1", "a place in the optics; by default their start", None)


@dataclass(frozen=True, kw_only=True)
class Errors(Section):
    magnets: _Fraction = key("1 %", "of the calibration that all magnets share", 0.0)
    energy: _Fraction = key("0.5 %", "of the beam's kinetic energy", 0.0)
    scale: _Fraction = key("1 %", "of each scanner's positions", 0.0)
    charge: _Fraction = key("5 %", "or of the current; the default", 0.05)
    sigma_z: _Fraction = key("10 %", "of the bunch length; the default", 0.1)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value >= 1:
                raise ValueError(f'{name} in [errors] is a fraction; did you mean "{value:g} %"?')


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Section):
    places: _Several[_Text] = key(["WS1"], "also give the beam at these", ())
    leave_one_out: StrictBool = key(True, "predict each profile from the others", False)


@dataclass(frozen=True, kw_only=True)
class Settings(Section):
    """The content of a scan.toml."""

    usual = ("profiles", "optics")

    profiles: _Several[_File] = key("profiles.csv", "step, [shot], plane, position_mm, signal", ())
    optics: _Several[_File] = key("optics.csv", "step, [use], R11 ...; or a TFS or SDDS file", ())
    u_angle: Annotated[float, quantity("rad", "deg")] | None = key(
        "-45 deg", "u = x·cos + y·sin; needed for u profiles", None
    )
    beam: BeamSettings = key(None, "The particles, and what a wire cannot measure.")
    detector: DetectorSettings = key(None, "How positions were measured.", DetectorSettings())
    quadrupole: Quadrupole | None = key(
        None, "For optics that list k, gradient_T/m or integrated_gradient_kG.", None
    )
    solenoid: Solenoid | None = key(None, "For optics that list field_T or current_A.", None)
    elements: _Several[ElementSettings] = key(
        None, "Or a whole line, one table an element, with optics that list Q1_T/m, ...", ()
    )
    lattice: LatticeSettings = key(None, "For optics from MAD-X or elegant.", LatticeSettings())
    screens: _Several[ScreenEntry] = key(None, "Images, with or without wires.", ())
    cleaning: Cleaning = key(None, "All cleaning is on; these override it.", Cleaning())
    fit: FitSettings = key(None, "The reconstruction.", FitSettings())
    prior: PriorSettings | None = key(None, "A Gaussian prior, where the matrices start.", None)
    errors: Errors = key(None, "Relative 1σ errors that the intervals include.", Errors())
    design: Design | None = key(None, "Twiss values to give the mismatch against.", None)
    report: ReportSettings = key(None, "More for the report.", ReportSettings())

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
        kind, table = (
            ("solenoid", self.solenoid) if self.solenoid else ("quadrupole", self.quadrupole)
        )
        if table is None:
            return self.elements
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
        raise ValueError("\n".join(describe(one, Settings) for one in found[:5])) from None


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
        line = number and f" in {content.split(chr(10))[int(number[1]) - 1][:80]!r}"
        raise ValueError(
            f"{path} is not valid TOML: {error}{line or ''}. Names and quantities take straight "
            'quotes, as in sigma_z = "0.6 mm", numbers start with a digit, and paths take forward '
            "slashes"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def template() -> str:
    """A scan.toml that shows every key."""
    head = "# A scan, for: axikde reconstruct scan.toml -o out/beam.h5\n"
    head += "# Paths are relative to this file. Lines that start with # are optional.\n\n"
    return head + "\n".join(template_lines(Settings)) + "\n"
