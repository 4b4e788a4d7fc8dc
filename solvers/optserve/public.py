"""The names that `import optserve` offers."""

from optserve.batching.batches import batch
from optserve.batching.results import BatchResult
from optserve.batching.tables import fit_batch
from optserve.checkpoints import Checkpoint
from optserve.comm import Comm
from optserve.comparing.comparison import Comparison
from optserve.comparing.grading import Grade, grade
from optserve.comparing.in_process import compare
from optserve.devices import to_gpu
from optserve.driver import Progress
from optserve.errors import InputError
from optserve.fitting import Fit, fit
from optserve.losses.base import Loss
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.predicting.predictor import Predictions, Predictor
from optserve.problems.base import Certificate, FiniteSum, Point, Problem
from optserve.results import Metric, Result
from optserve.settings import setting
from optserve.solving import solve
from optserve.spec import Names, Traits
from optserve.streams import Stream
from optserve.tuning.paths import path
from optserve.tuning.results import PathResult
from optserve.tuning.tables import fit_path
from optserve.tuning.validation import Validation
from optserve.warming import warm_up

__all__ = [
    "BatchResult",
    "Certificate",
    "Checkpoint",
    "Comm",
    "Comparison",
    "FiniteSum",
    "Fit",
    "Grade",
    "InputError",
    "Loss",
    "Method",
    "Metric",
    "Names",
    "PathResult",
    "Point",
    "Predictions",
    "Predictor",
    "Problem",
    "Progress",
    "Result",
    "State",
    "Stream",
    "Stuck",
    "Traits",
    "Validation",
    "batch",
    "compare",
    "fit",
    "fit_batch",
    "fit_path",
    "grade",
    "needs",
    "path",
    "setting",
    "solve",
    "to_gpu",
    "warm_up",
]
