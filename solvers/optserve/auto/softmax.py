"""The plan for several predictors a row."""

from optserve.auto.smooth import plan

__all__ = ["plan"]
