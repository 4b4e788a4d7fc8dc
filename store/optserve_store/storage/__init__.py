"""What projects store: its size, its quota, how long it is kept, and what a kill leaves of it."""
