"""The space-charge fields of a beam or of a density on a mesh, and their effect on particles."""

from .fields import Fields
from .solver import FieldSolver, space_charge_fields
from .space_charge import SpaceCharge

__all__ = ["FieldSolver", "Fields", "SpaceCharge", "space_charge_fields"]
