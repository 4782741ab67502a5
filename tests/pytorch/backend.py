"""Compares what `torch.compile(..., backend="lamella")` gives with eager PyTorch."""

import contextlib
import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

from lamella.torch.compiled_graph import watching
from lamella.torch.releases import RELEASE
from lamella.torch.report import summarise

#: For `pytestmark`. Dynamo warns of its own doings, and forgets its graphs only when told to.
MARKS = [
    pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning"),
    pytest.mark.usefixtures("fresh_dynamo"),
]


def skip_if_old(condition, reason):
    if condition and RELEASE < (2, 13):
        pytest.skip(f"in older releases of PyTorch {reason}")


def compiled(function, take_all=True, **settings):
    return torch.compile(function, backend="lamella", options={"take_all": take_all}, **settings)


@contextlib.contextmanager
def taking(*names, regions=None, left=None):
    """Asserts that Lamella ran these functions inside the block, and never failed."""
    with watching() as seen:
        yield seen
    report = summarise(seen)
    assert not report.failures, report
    assert set(names) <= set(report.taken), report
    assert report.regions > 0 if regions is None else report.regions == regions, report
    assert left is None or {entry.name for entry in report.left} == set(left), report


def randn(*shape, grad=True):
    return torch.randn(shape, requires_grad=grad)


def tensors_of(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-5, equal_nan=True)


def sharing(tensors):
    addresses = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    return [addresses.index(address) for address in addresses]


def layout(tensor):
    """The stride of an axis of one element means nothing."""
    steps = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return steps, tensor.storage_offset(), tensor.requires_grad, tensor.is_inference()


def observe(run, function, args):
    """The values, gradients, layouts and sharing of the results, the arguments and the state."""
    torch.manual_seed(1)
    outputs, state = tensors_of(run(*args)), []
    if isinstance(function, torch.nn.Module):
        state = [*function.parameters(), *function.buffers()]
    everything = [*outputs, *tensors_of(args), *state]
    dense = [x for x in everything if x.layout == torch.strided]
    torch.manual_seed(2)
    terms = [(y * torch.randn(y.shape)).real.sum() for y in outputs if y.requires_grad]
    if terms:
        sum(terms).backward()
    gradients = [x.grad for x in everything if x.is_leaf]
    return [x.detach() for x in everything], gradients, [*map(layout, dense), sharing(dense)]


def check(function, *args, takes=(), regions=None, left=None, **settings):
    """Runs the function and its backward pass both ways, on copies of the arguments."""
    twin = copy.deepcopy(function)
    values, gradients, facts = observe(twin, twin, copy.deepcopy(args))
    with taking(*takes, regions=regions, left=left):
        ours = observe(compiled(function, **settings), function, copy.deepcopy(args))
    assert_equal(ours[0], values)
    assert_equal(ours[1], gradients)
    assert ours[2] == facts
