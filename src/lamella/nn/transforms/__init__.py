"""Layers that are fitted to the training data, so that a model takes and gives raw values."""

from lamella.nn.transforms.base import Transform
from lamella.nn.transforms.fitting import first_transforms, fit_transforms
from lamella.nn.transforms.mixing import PCA, Decorrelate, Mixing
from lamella.nn.transforms.ranking import Gaussianize, Ranking, Uniformize
from lamella.nn.transforms.scaling import LogTransform, MinMax, Scaling, Standardize
from lamella.nn.transforms.target import TargetScale, target_scales

__all__ = [
    "PCA",
    "Decorrelate",
    "Gaussianize",
    "LogTransform",
    "MinMax",
    "Mixing",
    "Ranking",
    "Scaling",
    "Standardize",
    "TargetScale",
    "Transform",
    "Uniformize",
    "first_transforms",
    "fit_transforms",
    "target_scales",
]
