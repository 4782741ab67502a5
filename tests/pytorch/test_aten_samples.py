"""PyTorch's own samples of its ops, through each converter that they reach.

By default it takes the first two samples of each op. For all of them, which takes minutes:

    make test-pytorch ARGS="-s -k own_samples" LAMELLA_ALL_SAMPLES=1
"""

import itertools
import os
import re
import warnings
from collections import Counter

import pytest
import torch
from pytorch.aten_calls import calls_in, check
from pytorch.aten_cases import CASES
from support import TESTS

from lamella import aten

pytest.importorskip("expecttest", reason="PyTorch's samples import it")

EVERYTHING = bool(os.environ.get("LAMELLA_ALL_SAMPLES"))
DTYPES = (torch.float32, torch.int64, torch.bool) if EVERYTHING else (torch.float32,)
# One call in so many of each op also runs in a plan.
PLANNED = 25
# An OpInfo whose first samples reach no converter is given up.
TRIES = 12


def calls_of(sample, info):
    try:
        return calls_in(lambda: info.op(sample.input, *sample.args, **sample.kwargs), inner=True)
    except Exception:  # PyTorch cannot run it in inference mode, or without a GPU.
        return []


def samples_with_calls(info):
    """The calls that each sample makes, if it makes any."""
    for dtype in DTYPES:
        if dtype in info.supported_dtypes("cpu"):
            torch.manual_seed(0)
            reached, samples = False, info.sample_inputs("cpu", dtype)
            for number, sample in enumerate(itertools.islice(samples, None if EVERYTHING else 2)):
                if calls := calls_of(sample, info):
                    reached = True
                    yield calls
                elif number >= TRIES and not reached:
                    break


@pytest.fixture
def op_db():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

        yield op_db


def test_pytorchs_own_samples(op_db):
    taken, declined, infos, samples, wrong = Counter(), Counter(), set(), 0, []
    for info in op_db:
        for calls in samples_with_calls(info):
            before = taken.total()
            for call in calls:
                try:
                    check(call, planned=taken[call.name] % PLANNED == PLANNED // 8)
                except aten.Unsupported as error:
                    declined[re.sub(r"got -?\d.*", "got another", str(error))] += 1
                    continue
                except AssertionError as error:
                    wrong.append(f"{info.name}: {error}"[:700])
                taken[call.name] += 1
            if taken.total() > before:
                infos.add((info.name, info.variant_test_name))
                samples += 1
    table = {op for op in aten.CONVERTERS if not op.startswith(("python.", "lamella."))}
    unreached = table - taken.keys()
    print(
        f"PyTorch {torch.__version__}: {samples} samples of {len(infos)} OpInfos",
        f"taken: {taken.total()} calls of {len(taken)} of the {len(table)} ATen ops",
        f"declined: {declined.total()} calls",
        *(f"  {count:5} {reason}" for reason, count in declined.most_common()),
        f"reached by no sample: {', '.join(sorted(unreached))}",
        sep="\n",
    )
    assert not wrong, f"{len(wrong)} calls differ:\n" + "\n".join(wrong[:: len(wrong) // 20 + 1])
    assert len(taken) > len(table) // 2
    if EVERYTHING:
        own = {call.name for case in CASES for call in calls_in(case, inner=False)}
        assert not unreached - own, "these need a case in aten_cases.py"
        page = (TESTS.parent / "docs/reference/pytorch.md").read_text("utf-8")
        if f"With PyTorch {torch.__version__.rpartition('.')[0]}," in page:
            counts = samples, len(infos), taken.total(), len(taken), declined.total()
            assert all(f" {count:,} " in page for count in counts), "the page has other counts"
