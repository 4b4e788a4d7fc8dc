"""Balls, margins and support vector machines, as one quadratic program over the simplex."""
