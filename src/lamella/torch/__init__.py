"""Lamella for PyTorch's users: the back end of `torch.compile`, and models in and out."""

from lamella.torch.report import Report, explain

__all__ = ["Report", "explain"]
