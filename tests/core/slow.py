"""A fit that keeps improving for hours: unscaled FISTA, on columns that span twelve decades."""

import numpy as np

X, y = np.diag(np.logspace(0, -12, 60)), np.ones(60)
PROBLEM = {"loss": "squared", "intercept": False}
SOLVER = {"method": "fista", "standardize": False, "restart": False}
