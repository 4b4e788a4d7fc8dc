"""Reads users' files into stored datasets, and turns a dataset into the arrays of a fit.

Importing this package is cheap: the parsers, and their libraries with them, load on first use.
"""

from optserve.data.dataset import Dataset
from optserve.data.description import Column, Description
from optserve.data.design import Design
from optserve.data.encoding.counts import Counts
from optserve.data.encoding.encoder import Encoder
from optserve.data.ingestion import ingest, is_table, load, read
from optserve.data.layout import FORMAT_VERSION
from optserve.data.options import Limits, ReadOptions
from optserve.data.roles import Roles
from optserve.data.selection import FeatureNames, Selection, check_roles

__all__ = [
    "FORMAT_VERSION",
    "Column",
    "Counts",
    "Dataset",
    "Description",
    "Design",
    "Encoder",
    "FeatureNames",
    "Limits",
    "ReadOptions",
    "Roles",
    "Selection",
    "check_roles",
    "ingest",
    "is_table",
    "load",
    "read",
]
