"""The linear model whose loss is not convex."""

from optserve.problems.linear import LinearProblem


class NonconvexProblem(LinearProblem):
    pass
