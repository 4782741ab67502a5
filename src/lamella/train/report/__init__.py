"""One HTML file about a trained model, which needs no other file and no network."""

from lamella.train.report.folds import write_report_of_folds
from lamella.train.report.plots import load_matplotlib
from lamella.train.report.sections import write_report

__all__ = ["load_matplotlib", "write_report", "write_report_of_folds"]
