"""Newton and quasi-Newton methods."""
