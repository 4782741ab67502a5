"""The examples in the README and the manual run, and print what the pages say."""

import re
import shutil
import struct
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import datafiles
import foreign_files as foreign
import manual
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import normal

import lamella as lm
from lamella import nn

TESTS = Path(__file__).parent
DATA = TESTS / "data"

#: The pages that need more than these tests have, and what runs each.
ELSEWHERE = {
    "README.md": "pytorch/test_doc_examples.py",
    "docs/coming-from/pytorch.md": "pytorch/test_doc_examples.py",
    "docs/cuda.md": "cuda/test_doc_examples.py",
    "docs/deploying.md": "root/test_deploying_with_root.py",
    "docs/loaders.md": "pytorch/test_doc_examples.py",
    "docs/pytorch.md": "pytorch/test_backend_choices.py",
    "docs/from-torch.md": "pytorch/test_doc_examples.py",
    "docs/scans-tutorial.md": "segmentation/test_scans_tutorial.py",
    "docs/tagger-tutorial.md": "cli/test_tagger_tutorial.py",
    "docs/tutorial.md": "cli/test_tutorial.py",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# Each of these fixtures writes files or gives names that some pages take for granted.


@pytest.fixture
def signals():
    return {"data": lm.data.Dataset(normal(20, 1), np.arange(20) % 2)}


@pytest.fixture
def a_trainer():
    model = nn.Sequential(nn.Input(2), nn.Dense(2))
    data = lm.data.Dataset(normal(20, 2), np.arange(20) % 2)
    trainer = lm.Trainer(model, "cross_entropy")
    return {"model": model, "data": data, "trainer": trainer}


@pytest.fixture
def saved_models(a_trainer):
    for name in ("custom.lamella", "exported.onnx"):
        lm.save(a_trainer["model"], name)
    return a_trainer | {"MyLayer": type("MyLayer", (nn.Layer,), {})}


@pytest.fixture
def events():
    numbers = {"pt": np.exp(normal(40)), "eta": normal(40, seed=1)}
    datafiles.parquet(Path("events.parquet"), numbers | {"signal": np.arange(40) % 2})
    datafiles.parquet(Path("new.parquet"), numbers)
    cells = {"cells": normal(40, 64), "particle": np.arange(40) % 4}
    datafiles.tree(Path("events.root"), numbers | cells)
    Path("net.toml").write_text('[data]\npath = "events.parquet"\nlabel = "signal"')


@pytest.fixture
def volumes():
    x = normal(4, 1, 8, 8, 8)
    datafiles.hdf5(Path("volumes.h5"), {"x": x, "y": np.digitize(x[:, 0], [-1, 1])})


@pytest.fixture
def tmva_file():
    source = DATA / "tmva/dense_binary/model.weights.xml"
    shutil.copy(source, "TMVAClassification_DL.weights.xml")
    return {"rows": normal(2, *lm.load(source).input_shapes[0])}


@pytest.fixture
def nnabla_file():
    shutil.copy(DATA / "nnabla/lenet_bn/model.nnp", "net.nnp")
    np.savez("images.npz", x=normal(30, 1, 16, 16), y=np.arange(30) % 3)


@pytest.fixture
def dl4j_file():
    window = {"kernelSize": [1, 1], "stride": [1, 1], "padding": [0, 0]}
    network = foreign.listed(foreign.layer("ConvolutionLayer", nin=3, nout=2, **window))
    Path("net.zip").write_bytes(foreign.zipped(foreign.dl4j_entries(network, normal(8))))
    scaling = foreign.normalizer("IMAGE_MIN_MAX", struct.pack(">ddd", 0, 1, 255))
    Path("normalizer.bin").write_bytes(scaling)


@pytest.fixture
def hub(monkeypatch):
    """Gives random weights, with no network. pytorch/test_pretrained.py takes the real ones."""

    def download(repository, name):
        assert f'"{repository}", "{name}"' in (manual.ROOT / "examples/fine_tune.py").read_text()
        state = lm.models.resnet(18).state().items()
        save_file({lm.models.resnet_names(key): values.copy() for key, values in state}, name)
        return name

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))


GIVEN = {
    "docs/checkpoints.md": ["a_trainer", "events"],
    "docs/command-line.md": ["events", "nnabla_file", "volumes"],
    "docs/formats/dl4j.md": ["dl4j_file"],
    "docs/formats/index.md": ["tmva_file"],
    "docs/formats/limits.md": ["saved_models"],
    "docs/formats/nnabla.md": ["nnabla_file"],
    "docs/formats/onnx.md": ["saved_models"],
    "docs/formats/tmva.md": ["tmva_file"],
    "docs/metrics.md": ["signals"],
    "docs/model-file.md": ["saved_models"],
    "docs/models.md": ["hub"],
    "docs/parallel.md": ["volumes"],
}


@pytest.mark.parametrize(
    "page", [page for page in manual.PAGES if manual.blocks(page) and page not in ELSEWHERE]
)
def test_the_page_runs(page, request):
    names = {}
    for fixture in GIVEN.get(page, []):
        names |= request.getfixturevalue(fixture) or {}
    manual.run_page(page, **names)


@pytest.mark.parametrize(("page", "test"), ELSEWHERE.items())
def test_the_other_pages_have_their_tests(page, test):
    assert f'"{page}"' in (TESTS / test).read_text("utf-8")


@pytest.mark.parametrize("page", manual.PAGES)
def test_no_fence_is_overlooked(page):
    assert (manual.ROOT / page).read_text("utf-8").count("```") == 2 * len(manual.blocks(page))


def test_install_commands_name_the_checkout_and_extras_that_exist():
    """Lamella is not on PyPI, so pip cannot find it by its name."""
    project = tomllib.loads((manual.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for path in [*manual.PAGES, *manual.ROOT.glob("examples/*.*")]:
        text = (manual.ROOT / path).read_text("utf-8")
        assert not re.search(r"lamella\[|pip install\s+['\"]?lamella(?![\w-])", text), path
        for extras in re.findall(r"'\.\[(.*?)\]'", text):
            assert set(extras.split(",")) <= set(project["optional-dependencies"]), path


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("\nprint(1)", "nothing runs this block"),
        ("toml\n[data]", "nothing runs this block"),
        ("toml\n# net.toml\n[data]", "no command .* uses net.toml"),
        ("sh\npython net.py", "say why"),
        ("sh\nlamella inspect absent.lamella", "absent.lamella"),
        ("pycon\n1 + 1", "no prompt"),
        ("pycon\n>>> 1 + 1\n3", "prints something else"),
        ("python\nassert False, 'it ran'", "it ran"),
    ],
)
def test_a_block_that_is_wrong_or_not_run_fails(block, message, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError, match=message):
        manual.run_page(str(page))
