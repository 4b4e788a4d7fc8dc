"""The `optserve` command: the one place that knows every part."""
