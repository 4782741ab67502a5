"""Images and volumes that are a file each: reading them by the box, their geometry, and results."""

from lamella.data.scans.collection import Case, Scans
from lamella.data.scans.files import check_replaceable, write_scan
from lamella.data.scans.grid import Grid
from lamella.data.scans.loading import are_scans, load_scans, open_scan
from lamella.data.scans.scan import ArrayScan, Scan, blank

__all__ = [
    "ArrayScan",
    "Case",
    "Grid",
    "Scan",
    "Scans",
    "are_scans",
    "blank",
    "check_replaceable",
    "load_scans",
    "open_scan",
    "write_scan",
]
