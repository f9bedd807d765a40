"""Whole jobs from particles to results, in chunks: one call for each command."""
