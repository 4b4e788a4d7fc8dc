"""The losses. Each named `Loss` in this package is in the catalog."""
