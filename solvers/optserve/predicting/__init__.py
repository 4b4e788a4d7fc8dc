"""Using a fitted model: predictions, and exports that need no optserve."""
