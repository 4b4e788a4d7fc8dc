"""The worker's side of the cluster pool: it offers nodes, and sees each of its ranks through."""
