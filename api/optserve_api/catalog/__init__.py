"""The catalog: methods, losses and kinds of problem."""
