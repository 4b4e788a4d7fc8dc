"""From a table's columns to a model's features: what is learnt from the training rows, and its reuse."""
