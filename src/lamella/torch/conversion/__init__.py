"""Turns a PyTorch module into a Model, and copies weights back."""
