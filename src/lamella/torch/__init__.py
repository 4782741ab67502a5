"""Lamella for PyTorch code."""
