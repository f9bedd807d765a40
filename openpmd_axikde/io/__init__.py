"""openPMD files: particles in, meshes and beams out."""

from .beams import CODES, write_beam, write_pieces
from .chunk import Chunk
from .guard import OutputGuard
from .meshes import Mesh, MeshWriter, rz_mesh
from .reader import ParticleReader
from .series import BeamSeries, Iteration, read_beam
from .stored import NoLiveParticles

__all__ = [
    "CODES",
    "BeamSeries",
    "Chunk",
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
