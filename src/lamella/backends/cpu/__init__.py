"""The CPU back end: threaded vector kernels for float32, with channels last."""
