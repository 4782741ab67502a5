"""The commands of the guide to deploying build its examples, which give `predict`'s scores."""

import re
import shlex
import shutil
import subprocess

import awkward as ak
import manual
import numpy as np
import pytest
import uproot
from commands import run, table
from with_root import environment, needs_root

pytestmark = needs_root

PAGE = "docs/deploying.md"


def shell(line, folder):
    done = subprocess.run(
        shlex.split(line), cwd=folder, env=environment(), capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder, and what each program printed."""
    folder, printed = tmp_path_factory.mktemp("guide") / "deploy", {}
    shutil.copytree(manual.ROOT / "examples/deploy", folder)
    scripts = (text for language, text in manual.blocks(PAGE) if language == "sh")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in manual.commands("".join(scripts)):
            program, _, rest = line.partition(" ")
            if program == "lamella":
                run(rest + " --epochs 2 --no-report" * rest.startswith("train"))
            else:
                status, printed[program] = shell(line, folder)
                assert status == 0, printed[program]
    return folder, printed


def by_event(path, branch):
    with uproot.open(str(path)) as tree:
        found = tree.arrays(["run", "event", branch], library="np")
    order = np.lexsort((found["event"], found["run"]))
    return found["event"][order], found[branch][order]


def write_events(path, tracks):
    """With the jets of one_event.cpp in the first event, and none in the others."""
    none = [[]] * (len(tracks) - 1)
    jets = {"pt": [90, 60], "eta": [0.5, -1.25], "btag": [0.875, 0.75]}
    values = ak.unflatten(np.linspace(1, 2, sum(tracks), dtype="f4"), tracks)
    columns = {
        "run": np.ones(len(tracks), "u4"),
        "event": np.arange(len(tracks), dtype="u8"),
        "MET_pt": np.full(len(tracks), 35, "f4"),
        "Jet": ak.zip({key: ak.values_astype([x, *none], "f4") for key, x in jets.items()}),
        "Track": ak.zip({"pt": values, "dxy": -values / 64}),
    }
    with uproot.recreate(path) as file:
        file.mktree("Events", {key: ak.Array(x).type.content for key, x in columns.items()})
        file["Events"].extend(columns)
    return path


def test_the_guide_shows_the_functions_of_the_header(followed):
    (shown,) = (text for language, text in manual.blocks(PAGE) if language == "text")
    header = (followed[0] / "tagger.h").read_text()
    assert all(f"{function};" in header for function in shown.split(";\n")[:-1])


def test_the_plain_program_scores_its_event(followed):
    folder, printed = followed
    expected = table(run("predict", folder / "runs/events", write_events(folder / "one.root", [0])))
    found = dict(map(str.split, printed["build/one_event"].splitlines()))
    assert list(found) == ["signal", "background"]
    np.testing.assert_allclose(list(map(float, found.values())), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("program", "output"),
    [("build/score_events", "scores.root"), ("python", "scores_from_python.root")],
)
def test_every_event_gets_the_score_of_predict(followed, program, output):
    folder, printed = followed
    assert int(re.search(r"on (\d+) slots", printed[program])[1]) > 1
    with uproot.open(f"{folder}/background.root:Events") as tree:
        assert ak.any(ak.all(tree["Jet_pt"].array() <= 40, axis=1))
    events, expected = by_event(folder / "expected.root:predictions", "signal")
    found_events, found = by_event(folder / f"{output}:scores", "score")
    assert len(np.unique(events)) == 2000
    assert expected.std() > 0.05
    np.testing.assert_array_equal(found_events, events)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_collections_may_be_empty_or_full_but_no_longer(followed):
    folder, _ = followed
    edges = write_events(folder / "edges.root", [0, 0, 1, 200])
    status, text = shell("build/score_events edge_scores.root edges.root", folder)
    assert status == 0, text
    expected = table(run("predict", folder / "runs/events", edges))[:, 0]
    found = by_event(folder / "edge_scores.root:scores", "score")[1]
    np.testing.assert_allclose(found, expected, atol=1e-5)

    write_events(folder / "long.root", [201])
    status, text = shell("build/score_events long_scores.root long.root", folder)
    assert status == 1
    assert "too many jets or tracks" in text
