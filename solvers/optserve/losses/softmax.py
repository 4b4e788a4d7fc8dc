"""The loss for any number of classes."""

from optserve.losses.base import Loss


class Softmax(Loss):
    """logsumexp(z) - z_y, with one predictor z for each class."""

    name = "softmax"
    target = "classes"
    link_name = "logit"
    is_likelihood = True
    attained = False
    most_curvature = 0.5

    # It is not a scalar formula; `problems.softmax.loops` has its derivatives.
    derivatives = None  # type: ignore[assignment]
