"""Each module is a suite: `TASKS` and `PEERS`, by name. List the likeliest winner among the peers first."""
