"""Storage and kernels on an NVIDIA GPU. Importing any module here needs the `gpu` extra."""
