"""Fit large models quickly, with a proof of how close the answer is to the optimum."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from optserve.errors import InputError as InputError

if TYPE_CHECKING:
    from optserve.public import *  # noqa: F403
else:
    # The solvers take a second to load, which a command that only lists keys should not wait for.
    def __getattr__(name):
        if name.isidentifier() and find_spec(f"optserve.{name}"):
            return import_module(f"optserve.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = import_module("optserve.public")
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'optserve' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})
