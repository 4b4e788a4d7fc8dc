"""Methods for zero-sum games."""
