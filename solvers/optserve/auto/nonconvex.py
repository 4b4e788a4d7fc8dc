"""The plan for a problem that is not convex."""

from optserve.auto.smooth import plan

__all__ = ["plan"]
