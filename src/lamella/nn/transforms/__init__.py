"""Layers that are fitted to the training data, so that a model takes and gives raw values."""
