"""The HTTP API. It never solves and never parses a file: workers do."""
