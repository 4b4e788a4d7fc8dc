"""Real servers are killed and frozen while they work through seeded jobs, and every job is then audited."""
