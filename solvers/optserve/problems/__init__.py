"""What is minimised, and how a lower bound on it is proven."""
