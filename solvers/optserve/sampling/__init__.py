"""Estimates that read a few random coordinates, and the random projection that they are measured against."""

from optserve.sampling.l2 import L2Sampler, dot, l2_sampler, matmul, select_features
from optserve.sampling.projection import project, projected_width

__all__ = ["L2Sampler", "dot", "l2_sampler", "matmul", "project", "projected_width", "select_features"]
