"""The commands of docs/scans-tutorial.md as they stand there, for one short epoch."""

from pathlib import Path

import manual
import numpy as np
import pytest
from commands import results, run

from lamella.segmentation import choosing

PAGE = "docs/scans-tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch):
    nibabel, printed = pytest.importorskip("nibabel"), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(choosing._STEPS, 3, 50)
    monkeypatch.setattr(manual, "run", lambda *words: printed.append(run(*words)))
    found = manual.run_page(PAGE)["labels"] == 1

    quoted = "".join(text for language, text in manual.blocks(PAGE) if language == "text")
    for line in quoted.splitlines():
        assert line in "".join(printed) or line.startswith("Schedule")
    assert results("runs/first")["validation"]["dice_1"] > 0.8
    assert len(list(Path("maps").iterdir())) == 3
    true = np.asarray(nibabel.load("new_labels/scan_012.nii.gz").dataobj) == 1
    assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.8
