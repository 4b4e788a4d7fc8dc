"""Which solver is best on a problem, and how good an answer is. The library and the service share it."""
