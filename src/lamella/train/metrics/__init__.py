"""Metrics, which take signed sample weights and masks, and bounded memory."""

from lamella.train.metrics._metric import Mean, Metric, Predictions
from lamella.train.metrics._ranking import Rejection, RocArea
from lamella.train.metrics._sums import MAE, R2, RMSE, Accuracy, Confusion, Dice
from lamella.train.metrics._tally import Tally, higher_is_better

__all__ = [
    "MAE",
    "R2",
    "RMSE",
    "Accuracy",
    "Confusion",
    "Dice",
    "Mean",
    "Metric",
    "Predictions",
    "Rejection",
    "RocArea",
    "Tally",
    "higher_is_better",
]
