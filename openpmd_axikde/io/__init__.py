"""openPMD files: particles in, meshes and beams out."""

from .beams import CODES, write_beam, write_pieces
from .meshes import Mesh, MeshWriter, rz_mesh
from .reader import ParticleReader
from .series import BeamSeries, Iteration, read_beam
from .stored import NoLiveParticles

__all__ = [
    "CODES",
    "BeamSeries",
    "Iteration",
    "Mesh",
    "MeshWriter",
    "NoLiveParticles",
    "ParticleReader",
    "read_beam",
    "rz_mesh",
    "write_beam",
    "write_pieces",
]
