"""Grades of solutions that were fitted elsewhere."""
