"""Regularisation paths, cross-validation and held-out metrics."""
