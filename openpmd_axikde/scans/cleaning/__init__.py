"""From raw traces and images to profiles that a fit can trust, with a record of each action."""

from .beamlets import View
from .curve import Action
from .screens import CleanScreen, clean_screens
from .wires import CleanProfile, clean_wires, selects

__all__ = [
    "Action",
    "CleanProfile",
    "CleanScreen",
    "View",
    "clean_screens",
    "clean_wires",
    "selects",
]
