"""The kinds of problem that can be asked for with data and keywords. Each named `Model` is in the catalog."""
