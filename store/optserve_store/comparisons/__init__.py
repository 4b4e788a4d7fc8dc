"""Comparisons. Their runs are ordinary jobs, and what is found of each is worked out once and stored."""
