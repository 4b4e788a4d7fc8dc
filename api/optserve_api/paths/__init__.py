"""The paths of jobs."""
