"""Fit large models quickly, with a proof of how close the answer is to the optimum."""

from optserve.checkpoints import Checkpoint
from optserve.driver import Progress
from optserve.errors import InputError
from optserve.results import Metric, Result
from optserve.solving import solve
from optserve.spec import Names
from optserve.warming import warm_up

__all__ = ["Checkpoint", "InputError", "Metric", "Names", "Progress", "Result", "solve", "warm_up"]
