"""Reads users' files into stored datasets, and turns a dataset into the arrays of a fit.

Importing this package is cheap: the parsers, and Numba and DuckDB with them, load on first use.
"""

from optserve.data.dataset import Dataset, Design, FeatureNames
from optserve.data.description import Column, Description
from optserve.data.ingestion import ingest, read
from optserve.data.layout import FORMAT_VERSION
from optserve.data.options import Limits, ReadOptions
from optserve.data.roles import Roles, Selection, check_roles

__all__ = [
    "FORMAT_VERSION",
    "Column",
    "Dataset",
    "Description",
    "Design",
    "FeatureNames",
    "Limits",
    "ReadOptions",
    "Roles",
    "Selection",
    "check_roles",
    "ingest",
    "read",
]
