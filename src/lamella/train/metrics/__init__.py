"""Metrics, which take signed sample weights and masks, and bounded memory."""

from lamella.train.metrics.metric import Mean, Metric, Predictions
from lamella.train.metrics.ranking import Rejection, RocArea
from lamella.train.metrics.sums import (
    MAE,
    R2,
    RMSE,
    Accuracy,
    Confusion,
    Dice,
    IoU,
    MajorityBaseline,
)

__all__ = [
    "MAE",
    "R2",
    "RMSE",
    "Accuracy",
    "Confusion",
    "Dice",
    "IoU",
    "MajorityBaseline",
    "Mean",
    "Metric",
    "Predictions",
    "Rejection",
    "RocArea",
]
