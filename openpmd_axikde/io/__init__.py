"""openPMD files: particles in, meshes and beams out.

Reading runs from `series` through `reader`, a code's `dialects` and `records` down to `backends`.
"""

from .beams import write_beam, write_pieces
from .guard import OutputGuard
from .layouts import CODES
from .meshes import Mesh, MeshWriter, rz_mesh
from .reader import NoLiveParticles, ParticleReader
from .series import BeamSeries, Iteration, read_beam

__all__ = [
    "CODES",
    "BeamSeries",
    "Iteration",
    "Mesh",
    "MeshWriter",
    "NoLiveParticles",
    "OutputGuard",
    "ParticleReader",
    "read_beam",
    "rz_mesh",
    "write_beam",
    "write_pieces",
]
