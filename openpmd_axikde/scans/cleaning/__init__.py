"""From raw traces and images to profiles that a fit can trust, with a record of each action."""

from .actions import Action
from .scan import CleanScan, clean_scan
from .screens import CleanScreen
from .wires import CleanProfile

__all__ = ["Action", "CleanProfile", "CleanScan", "CleanScreen", "clean_scan"]
