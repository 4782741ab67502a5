"""From scans with label maps to a model that labels new ones, with choices made from the data."""

from lamella.segmentation.label_maps import label_map, predict
from lamella.segmentation.plan import Plan
from lamella.segmentation.scoring import evaluate
from lamella.segmentation.training import train

__all__ = ["Plan", "evaluate", "label_map", "predict", "train"]
