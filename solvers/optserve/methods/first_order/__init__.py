"""Methods that use only gradients and proximal maps."""
