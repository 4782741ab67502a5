from lamella.nn._transforms import (
    PCA,
    Decorrelate,
    Gaussianize,
    LogTransform,
    MinMax,
    Standardize,
    TargetScale,
    Uniformize,
)

__all__ = [
    "PCA",
    "Decorrelate",
    "Gaussianize",
    "LogTransform",
    "MinMax",
    "Standardize",
    "TargetScale",
    "Uniformize",
]
