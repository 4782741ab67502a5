"""Optimizers."""

from lamella.optim._optimizers import SGD, Adam, Optimizer

__all__ = ["SGD", "Adam", "Optimizer"]
