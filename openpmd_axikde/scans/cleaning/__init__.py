"""From raw traces and images to profiles that a fit can trust, with a record of each action."""

from .actions import Action
from .cleaned import CleanProfile, CleanScreen
from .scan import CleanScan, clean_scan

__all__ = ["Action", "CleanProfile", "CleanScan", "CleanScreen", "clean_scan"]
