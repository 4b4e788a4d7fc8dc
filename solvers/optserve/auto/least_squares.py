"""The plan for least squares."""

from optserve.auto.smooth import plan

__all__ = ["plan"]
