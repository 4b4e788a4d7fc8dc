"""Comparisons, with their curves, rankings and profiles."""
