"""Datasets: upload a file, and see how it was read."""
