"""From the files of a wire scan to a beam and a report."""

import lazy_loader

# Loaded on first use, so that a template or a mistake in a file does not wait for numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
