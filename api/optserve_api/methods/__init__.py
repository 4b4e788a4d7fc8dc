"""The catalog of methods."""
