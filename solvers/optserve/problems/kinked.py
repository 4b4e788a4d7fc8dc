"""The linear model whose loss has a kink."""

from optserve.problems.linear import LinearProblem


class KinkedProblem(LinearProblem):
    pass
