"""The kinds of work. Leases, retries and cancellation are the same for all of them, and live in `attempt`."""

from optserve_worker.tasks.base import Task
from optserve_worker.tasks.batching import FitGroups
from optserve_worker.tasks.grading import GradeSolution
from optserve_worker.tasks.parsing import ParseDataset
from optserve_worker.tasks.predicting import MakePrediction
from optserve_worker.tasks.solving import SolveJob

__all__ = ["TASKS", "ParseDataset", "SolveJob", "Task"]

# In order of precedence: jobs wait for datasets, and parsing is short.
TASKS: tuple[type[Task], ...] = (ParseDataset, GradeSolution, MakePrediction, SolveJob, FitGroups)
