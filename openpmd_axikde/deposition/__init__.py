"""Particle-to-mesh schemes, their registry and the Depositor that runs them."""

from .depositor import Depositor, DepositReport, deposit
from .registry import register_scheme, scheme_names, scheme_summary
from .schemes import Scheme
from .smoothed import Smoothed

__all__ = [
    "DepositReport",
    "Depositor",
    "Scheme",
    "Smoothed",
    "deposit",
    "register_scheme",
    "scheme_names",
    "scheme_summary",
]
