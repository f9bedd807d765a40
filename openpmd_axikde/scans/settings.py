"""The keys of scan.toml. Values are SI once parsed, with energies in eV."""

# ruff: noqa: RUF009 (`table` returns a dataclass field)
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from scipy.constants import c, e

from ..species import find_species
from . import schema
from .schema import choice, flag, integer, key, quantity, several, table, text
from .units import unit_factor

MAX_PARTICLES = 50_000_000
_LENGTH = quantity("m", "mm", "non-negative")
_ENERGY = quantity("eV", "MeV", "positive")
_EMITTANCE = quantity("m", "um", "positive")
_SYNONYMS = {"bunch_length": "sigma_z", "energy_spread": "sigma_delta", "particle": "species"}
_FRACTION = quantity("", "", "non-negative")
_PLANE = choice("x", "y", "u")


def _length_unit(value: Any) -> float:
    return unit_factor(text(value), "m")


def _species(value: Any) -> str:
    return find_species(text(value)).name


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file, or a pattern of files, and the labels that the file itself does not hold."""

    file: str = key(text, "ws1.csv", "")
    sheet: str | None = key(text, "Sheet1", "", None)
    step: str | None = key(text, "WS1", "", None)
    shot: str | None = key(text, 1, "", None)
    plane: str | None = key(_PLANE, "x", "", None)


def _source(value: Any) -> Source:
    if isinstance(value, dict):
        return schema.parse_section(Source, value, "file entry")
    return Source(file=text(value))


@dataclass(frozen=True, kw_only=True)
class BeamSettings:
    usual: ClassVar = ("total_energy", "charge", "sigma_z", "sigma_delta")

    species: str = key(_species, "electron", "or proton, H-, positron, ...")
    total_energy: float | None = key(_ENERGY, "135 MeV", "give one of these three", None)
    kinetic_energy: float | None = key(_ENERGY, "2.5 MeV", "of one particle", None)
    momentum: float | None = key(
        quantity("eV/c", "MeV/c", "positive"), "68 MeV/c", "likewise", None
    )
    charge: float | None = key(
        quantity("C", "pC"), "250 pC", "of the bunch; the species sets its sign", None
    )
    sigma_z: float | None = key(
        quantity("m", "mm", "positive"), "0.6 mm", "rms length in the lab frame", None
    )
    current: float | None = key(
        quantity("A", "mA"), "30 mA", "of an unbunched beam, in place of those two", None
    )
    sigma_delta: float = key(_FRACTION, 1e-3, "rms Δp/p, chirp included", 0.0)
    chirp: float = key(quantity("1/m", "1/m"), "0 1/m", "dδ/dz; the head is at z > 0", 0.0)
    shape: str = key(
        choice("gaussian", "uniform", "parabolic"), "gaussian", "or uniform, parabolic", "gaussian"
    )
    dispersion_x: float | None = key(
        quantity("m", "m"), "0 m", "per Δp/p, where the matrices start", None
    )
    dispersion_xp: float | None = key(quantity("rad", ""), 0, "its slope", None)
    dispersion_y: float | None = key(quantity("m", "m"), "0 m", "likewise in y", None)
    dispersion_yp: float | None = key(quantity("rad", ""), 0, "its slope", None)

    def __post_init__(self) -> None:
        if [self.total_energy, self.kinetic_energy, self.momentum].count(None) != 2:
            raise ValueError("[beam] needs exactly one of total_energy, kinetic_energy, momentum")
        if self.energy <= 0:
            raise ValueError(
                f"total_energy in [beam] does not exceed the rest energy of {self.species}, "
                f"{self.rest_energy / 1e6:.6g} MeV; did you mean kinetic_energy?"
            )
        if self.charge == 0:
            raise ValueError("charge in [beam] must not be zero")
        if self.current is not None and self.charge is not None:
            raise ValueError("[beam] takes the charge of a bunch or a steady current, not both")
        if self.sigma_delta > 0.15:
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
    def beta_gamma(self) -> float:
        return math.sqrt(self.energy * (self.energy + 2 * self.rest_energy)) / self.rest_energy

    @property
    def rigidity(self) -> float:
        """|Bρ|, T·m."""
        species = find_species(self.species)
        return self.beta_gamma * species.mass * c / abs(species.charge)


@dataclass(frozen=True, kw_only=True)
class Detector:
    position_unit: float | None = key(_length_unit, "mm", "where the files name none", None)
    scale_x: float = key(quantity("", ""), 0.7071, "distance along x per unit of position", 1.0)
    scale_y: float = key(quantity("", ""), 0.7071, "a negative scale mirrors the axis", 1.0)
    scale_u: float = key(quantity("", ""), 1, "likewise along u", 1.0)
    wire_width: float = key(_LENGTH, "30 um", "diameter of the wire", 0.0)
    resolution: float = key(_LENGTH, "10 um", "rms blur of a screen or a wire", 0.0)
    sampling: str | None = key(
        choice("bin", "point"), "point", "for wires; bin for pixels and histograms", None
    )
    saturation: float | None = key(quantity("", ""), 1023, "the signal at which wires clip", None)

    def __post_init__(self) -> None:
        if 0 in (self.scale_x, self.scale_y, self.scale_u):
            raise ValueError("a scale in [detector] must not be zero")


@dataclass(frozen=True, kw_only=True)
class Quadrupole:
    length: float = key(quantity("m", "m", "positive"), "0.108 m", "effective length")
    drift: float = key(quantity("m", "m", "non-negative"), "2.2 m", "from its exit to the wire")
    positive_focuses: str = key(choice("x", "y"), "x", "the plane that k > 0 focuses", "x")


@dataclass(frozen=True, kw_only=True)
class Lattice:
    start: str | None = key(text, "MARKER1", "the beam is given at this element's exit", None)
    end: str | None = key(text, "WS1", "the wire, if there is one file or page a step", None)


@dataclass(frozen=True, kw_only=True)
class ScreenSource:
    file: str = key(text, "screen_{step}.png", "PNG, TIFF, .npy or a table; the top row is +y")
    step: str | None = key(text, 3, "unless the file name holds {step}", None)
    pixel: float = key(quantity("m", "um", "positive"), "12 um", "size of a pixel at the beam")
    pixel_y: float | None = key(quantity("m", "um", "positive"), "17 um", "if it differs", None)
    background: str | None = key(text, "dark_*.png", "frames without beam", None)
    saturation: float | None = key(quantity("", ""), 4095, "the count at which pixels clip", None)


@dataclass(frozen=True, kw_only=True)
class Cleaning:
    baseline: bool = key(flag, False, "the signals have none", True)
    centre: bool = key(flag, False, "positions are already measured from the axis", True)
    holes: bool = key(flag, False, "keep dropouts and spikes as data", True)
    ghosts: bool = key(flag, False, "keep every side peak", True)
    halo: bool = key(flag, False, "fit no common halo to the tails", True)
    dead: bool = key(flag, False, "keep weak channels and shots", True)
    crop: bool = key(flag, False, "keep empty stretches far from the beam", True)
    noise: float | None = key(
        quantity("", "", "positive"), "1 %", "of the peak, in place of the estimate", None
    )
    exclude: tuple[str, ...] = key(several(text), ["3", "4 y", "2 x 5"], "step [plane [shot]]", ())
    keep: tuple[str, ...] = key(several(text), ["1 u"], "never judge these dead or ghosts", ())


@dataclass(frozen=True, kw_only=True)
class Fit:
    method: str = key(
        choice("ment-flow", "ment", "gpsr"), "ment-flow", "or ment, gpsr", "ment-flow"
    )
    axisymmetric: bool = key(flag, True, "a round beam; scans in one plane suffice", False)
    dimensions: int = key(
        lambda value: int(choice("4", "6")(value)), 4, "6 also fits z and δ, by R15 and R16", 4
    )
    seed: int = key(integer(0, 2**32 - 1), 0, "the same seed gives the same beam", 0)
    particles: int = key(integer(10, MAX_PARTICLES), 100_000, "in the beam file", 100_000)
    space_charge: bool = key(flag, False, "ignore the beam's own field", True)

    def __post_init__(self) -> None:
        if self.axisymmetric and self.dimensions == 6:
            raise ValueError("axisymmetric in [fit] needs dimensions = 4")


@dataclass(frozen=True, kw_only=True)
class Prior:
    norm_emittance_x: float = key(_EMITTANCE, "0.5 um", "normalised, rms")
    beta_x: float = key(quantity("m", "m", "positive"), "2 m", "where the matrices start")
    alpha_x: float = key(quantity("", ""), 0, "likewise", 0.0)
    norm_emittance_y: float = key(_EMITTANCE, "0.5 um", "normalised, rms")
    beta_y: float = key(quantity("m", "m", "positive"), "2 m", "where the matrices start")
    alpha_y: float = key(quantity("", ""), 0, "likewise", 0.0)


@dataclass(frozen=True, kw_only=True)
class Errors:
    magnets: float = key(_FRACTION, "1 %", "of the calibration that all magnets share", 0.0)
    energy: float = key(_FRACTION, "0.5 %", "of the beam's energy", 0.0)
    scale: float = key(_FRACTION, "1 %", "of each scanner's positions", 0.0)
    charge: float = key(_FRACTION, "5 %", "or of the current; the default", 0.05)
    sigma_z: float = key(_FRACTION, "10 %", "of the bunch length; the default", 0.1)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value >= 1:
                raise ValueError(f'{name} in [errors] is a fraction; did you mean "{value:g} %"?')


@dataclass(frozen=True, kw_only=True)
class Design:
    beta_x: float = key(quantity("m", "m", "positive"), "2 m", "")
    alpha_x: float = key(quantity("", ""), 0, "", 0.0)
    beta_y: float = key(quantity("m", "m", "positive"), "2 m", "")
    alpha_y: float = key(quantity("", ""), 0, "", 0.0)
    at: str | None = key(text, "WS1", "a place in the optics; by default their start", None)


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    places: tuple[str, ...] = key(several(text), ["WS1"], "also give the beam at these", ())
    leave_one_out: bool = key(flag, True, "predict each profile from the others", False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The content of a scan.toml."""

    usual: ClassVar = ("profiles",)

    profiles: tuple[Source, ...] = key(
        several(_source), "profiles.csv", "step, [shot], plane, position_mm, signal", ()
    )
    optics: tuple[Source, ...] = key(
        several(_source), "optics.csv", "step, [use], R11 ...; or a TFS or SDDS file"
    )
    u_angle: float | None = key(
        quantity("rad", "deg"), "-45 deg", "u = x·cos + y·sin; needed for u profiles", None
    )
    beam: BeamSettings = table(BeamSettings, "The particles, and what a wire cannot measure.")
    detector: Detector = table(Detector, "How positions were measured.", Detector())
    quadrupole: Quadrupole | None = table(
        Quadrupole, "For optics that list k, gradient_T/m or integrated_gradient_kG.", None
    )
    lattice: Lattice = table(Lattice, "For optics from MAD-X or elegant.", Lattice())
    screens: tuple[ScreenSource, ...] = table(ScreenSource, "Images, with or without wires.", ())
    cleaning: Cleaning = table(Cleaning, "All cleaning is on; these override it.", Cleaning())
    fit: Fit = table(Fit, "The reconstruction.", Fit())
    prior: Prior | None = table(Prior, "A Gaussian prior in place of the moment fit.", None)
    errors: Errors = table(Errors, "Relative 1σ errors that the intervals include.", Errors())
    design: Design | None = table(Design, "Twiss values to give the mismatch against.", None)
    report: ReportSettings = table(ReportSettings, "More for the report.", ReportSettings())

    def __post_init__(self) -> None:
        if not self.profiles and not self.screens:
            raise ValueError('profiles is missing; add for example profiles = "profiles.csv"')
        beam = self.beam
        if self.fit.dimensions == 6 and beam.sigma_z is None:
            raise ValueError("with dimensions = 6, [beam] needs sigma_z for the prior")
        if self.fit.dimensions == 6 and beam.sigma_delta <= abs(beam.chirp) * (beam.sigma_z or 0):
            raise ValueError(
                "with dimensions = 6, sigma_delta is the prior's, and must exceed |chirp|·sigma_z"
            )
        if abs(self.u_angle or 0) > math.tau:
            raise ValueError(f'u_angle is over a full turn; did you mean "{self.u_angle:g} deg"?')


def parse_settings(values: dict[str, Any]) -> Settings:
    """Check and convert the keys of a scan.toml, given as `tomllib` returns them."""
    try:
        return schema.parse_section(Settings, values)
    except schema.UnknownKeyError as error:
        homes, typed = schema.homes(Settings), error.typed.lower()
        meant = _SYNONYMS.get(typed) or schema.nearest(typed, [*error.known, *homes])
        if meant is None:
            raise
        places = " or ".join(homes.get(meant, []))
        if meant in error.known:
            hint = f"did you mean {meant}?"
        else:
            hint = f"it belongs {places}" if meant == typed else f"did you mean {meant}, {places}?"
        raise ValueError(f"{error.problem}; {hint}") from None


def read_settings(path: Path) -> Settings:
    """Read a scan.toml; errors name the file, the key and a fix."""
    try:
        content = path.read_text(encoding="utf-8-sig")
        return parse_settings(tomllib.loads(content))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Names and quantities take straight quotes, as in "
            'sigma_z = "0.6 mm", numbers start with a digit, and paths take forward slashes'
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def template() -> str:
    """A scan.toml that shows every key."""
    head = "# A scan, for: axikde reconstruct scan.toml -o out/beam.h5\n"
    head += "# Paths are relative to this file. Lines that start with # are optional.\n\n"
    return head + "\n".join(schema.template_lines(Settings)) + "\n"
