"""Particles to a mesh and back, and sparse maps between meshes."""
