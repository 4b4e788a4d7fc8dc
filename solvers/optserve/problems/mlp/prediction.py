"""Turns a solution back into a network, and runs it."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from scipy import sparse

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import numbers
from optserve.problems.mlp.activations import ACTIVATIONS
from optserve.problems.mlp.network import Network, softmax
from optserve.problems.mlp.rows import block_length


def outputs(solution: Mapping[str, Any], X: Any) -> Array:
    """For each row: the probabilities of `classes`, the one predicted value, or the reconstruction."""
    layers = [np.vstack(parts) for parts in zip(solution["weights"], solution["biases"], strict=True)]
    widths = (len(layers[0]) - 1, *(layer.shape[1] for layer in layers))
    network = Network(widths, ACTIVATIONS[solution["activation"]], solution["task"] == "classifier")
    X = sparse.csr_array(cast(Any, X)) if sparse.issparse(X) else numbers(X, "X")
    if X.shape[1:] != widths[:1]:
        raise InputError(f"X must have {widths[0]} columns, but its shape is {X.shape}", field="X")
    found, length = np.empty((X.shape[0], widths[-1])), block_length(X, widths)
    with np.errstate(over="ignore"):
        for first in range(0, len(found), length):
            z = network.forward(layers, X[first : first + length])[1]
            found[first : first + length] = softmax(z)[0] if network.classifies else z
    return found
