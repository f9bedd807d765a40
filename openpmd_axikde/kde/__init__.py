"""Binning and smoothing on the r–z mesh."""
