"""The space-charge fields of an axisymmetric bunch, and their effect on particles."""

from .fields import Fields
from .solver import FieldSolver, space_charge_fields

__all__ = ["FieldSolver", "Fields", "space_charge_fields"]
