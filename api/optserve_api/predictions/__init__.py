"""Using a job's model: predictions, inline or as a file, and exports."""
