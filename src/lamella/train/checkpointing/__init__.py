"""A run's folder and checkpoints, and the test of whether a call of `fit` may resume them."""
