"""User code runs with any release of PyTorch."""

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, check, compiled, randn, taking
from support import run_python

import lamella as lm
from lamella.torch import backend, nodes, region_plan, releases, trials

pytestmark = MARKS


@pytest.fixture
def pretend(monkeypatch):
    def forget():
        releases.obstacle.cache_clear()
        releases._changed.clear()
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
    assert not releases._changed


def test_an_op_that_a_newer_release_has_changed_is_left_to_it(pretend, monkeypatch):
    def function(x):
        return x.clip(0, 1).sin() + x.clone().clamp_(min=0) + x.relu()

    pretend(3, 0)
    # We then take the gradient at the bounds for that of another release.
    monkeypatch.setattr(nodes, "RELEASE", (2, 13) if nodes.RELEASE >= (2, 14) else (2, 14))
    monkeypatch.setattr(trials, "_CASES", {word: trials._CASES[word] for word in ("clamp", "clip")})
    assert not releases.obstacle()
    x = torch.tensor([[-1, 0, 0.5, 1]], requires_grad=True)
    check(function, x, takes=["sin", "relu"], left=["clip", "clamp_"])
    module = torch.nn.Identity()
    module.forward = function
    with pytest.raises(lm.LamellaError, match=r"clamp.*has changed this op"):
        lm.from_torch(module, x.detach())


def test_the_back_end_loads_little_and_survives_a_missing_name():
    done = run_python("""
        import sys, torch, torch._dynamo
        del torch._C._will_engine_execute_node
        print(torch.compile(lambda x: x + 1, backend="lamella")(torch.ones(())).item())
        print([name for name in ("nn", "optim", "data") if f"lamella.{name}" in sys.modules])
    """)
    assert done.stdout.split() == ["2.0", "[]"] and done.stderr.count("runs in PyTorch") == 1, done
