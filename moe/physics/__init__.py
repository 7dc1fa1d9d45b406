"""Spectra, resolution and composition."""
