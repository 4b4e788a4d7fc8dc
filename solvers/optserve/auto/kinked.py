"""The plan for a loss with a kink."""

from optserve.auto.smooth import plan

__all__ = ["plan"]
