"""Back ends, one package per device. Each overrides ops with fast kernels."""
