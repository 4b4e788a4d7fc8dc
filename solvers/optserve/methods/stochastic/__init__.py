"""Methods that take one row, or a few, at a time."""
