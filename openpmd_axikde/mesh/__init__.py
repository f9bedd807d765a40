"""Particles to a mesh and back: binning, and sparse maps between meshes."""
