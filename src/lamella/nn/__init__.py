"""Layers and models."""

from lamella.nn._conv import Conv, ConvTranspose, Dense
from lamella.nn._layer import Layer
from lamella.nn._model import Model, Sequential
from lamella.nn._norm import BatchNorm
from lamella.nn._plain import Add, Concat, Dropout, Flatten, ReLU
from lamella.nn._pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from lamella.nn._rescale import Rescale
from lamella.nn._symbol import Input, Symbol

__all__ = [
    "Add",
    "AvgPool",
    "BatchNorm",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Input",
    "Layer",
    "MaxPool",
    "Model",
    "ReLU",
    "Rescale",
    "Sequential",
    "Symbol",
]
