"""Methods for least squares, which solve it to the level of rounding in one step."""
