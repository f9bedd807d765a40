"""The fit of a scan through the beam's own field.

The tomography stays linear, inside a loop:

1. The envelope equations are fitted to the rms sizes, which gives each step an effective matrix.
2. The beam is reconstructed with those matrices.
3. A sample of it is tracked with its full field. Each measured quantile is moved by the
   difference between the linear and the tracked one, and the loop returns to 1.
"""

from .rounds import ScanFit, fit_scan

__all__ = ["ScanFit", "fit_scan"]
