"""User code runs with any release of PyTorch."""

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, compiled, randn, taking
from support import run_python

import lamella as lm
from lamella.torch import backend, region_plan, releases

pytestmark = MARKS


@pytest.fixture
def pretend(monkeypatch):
    def forget():
        releases.obstacle.cache_clear()
        backend._can_serve.cache_clear()

    forget()
    yield lambda *release: monkeypatch.setattr(releases, "RELEASE", release)
    forget()


def gradients(wrap):
    torch.manual_seed(0)
    x = randn(3)
    (wrap(lambda x: x.sin())(x) * wrap(lambda x: x.exp())(x)).sum().backward()
    return x.grad


@pytest.mark.parametrize("release", [(2, 5), (3, 0)])
def test_with_a_release_that_cannot_be_served_there_is_one_notice(
    release, pretend, monkeypatch, caplog
):
    pretend(*release)
    monkeypatch.setattr(region_plan, "_graph_is_retained", lambda argument: False)
    assert_equal(gradients(compiled), gradients(lambda function: function))
    (notice,) = [record.message for record in caplog.records if record.name.startswith("lamella")]
    assert f"not with {torch.__version__}" in notice and "runs in PyTorch" in notice
    with pytest.raises(lm.LamellaError, match="Lamella works with PyTorch 2.8 to"):
        lm.from_torch(torch.nn.Tanh(), randn(2, 3))


def test_a_newer_release_is_served_if_a_trial_step_works(pretend):
    pretend(3, 0)
    with taking("sin"), torch.no_grad():
        compiled(lambda x: x.sin())(randn(3))


def test_the_back_end_loads_little_and_survives_a_missing_name():
    done = run_python("""
        import sys, torch, torch._dynamo
        del torch._C._will_engine_execute_node
        print(torch.compile(lambda x: x + 1, backend="lamella")(torch.ones(())).item())
        print([name for name in ("nn", "optim", "data") if f"lamella.{name}" in sys.modules])
    """)
    assert done.stdout.split() == ["2.0", "[]"] and done.stderr.count("runs in PyTorch") == 1, done
