"""Jobs, with their solutions, metrics and iterates."""
