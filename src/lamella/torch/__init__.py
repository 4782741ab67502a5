"""Lamella for PyTorch's users: the back end of `torch.compile`, and models in and out."""
