"""A region under the habits of PyTorch's users, against the same function run by PyTorch."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from pytorch.regions import region_of
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import lamella as lm
from lamella.aten import Graph, Node, Ref
from lamella.backends.cpu.runtime import heap_use
from lamella.torch import region_saving
from lamella.torch.region import Region

torch.set_num_threads(1)


def net(x, w, scale, shift, mean, variance, v, bias):
    inner = functional.conv2d(x, w, padding=1)
    inner = torch.tanh(functional.batch_norm(inner, mean, variance, scale, shift, True))
    return functional.linear(inner.flatten(1), v, bias), inner


def arguments(seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(4, 3, 5, 5), (8, 3, 3, 3), (8,), (8,), (8,), (8,), (6, 200), (6,)]
    values = [torch.randn(shape, generator=generator) for shape in shapes]
    values[1] /= 5
    values[6] /= 14
    return [x if n in (4, 5) else x.requires_grad_() for n, x in enumerate(values)]


@pytest.fixture(scope="module")
def shared():
    return region_of(net, *arguments())


@pytest.fixture
def region(shared):
    shared.fallbacks = 0
    shared.refusals.clear()
    return shared


def loss_of(outputs):
    return sum(y.sin().sum() for y in outputs)


def assert_same(ours, theirs):
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine is None) == (expected is None)
        if expected is not None:
            scale = float(expected.detach().abs().max())
            torch.testing.assert_close(mine, expected, rtol=0, atol=5e-5 * max(scale, 1))


def compare(habit, region, function=net, make=arguments, fallbacks=0):
    """What the habit returns, and all arguments and their gradients afterwards."""
    found = []
    for run in (region, function):
        values = make()
        found.append([*(habit(run, values) or ()), *values, *(x.grad for x in values)])
    assert_same(*found)
    assert region.fallbacks == fallbacks, region.refusals


def plain_step(run, values):
    outputs = run(*values)
    loss_of(outputs).backward()
    return outputs


def several_forward_passes(run, values):
    batches = [run(values[0] * gain, *values[1:]) for gain in (1, -2, 3)]
    for outputs in (batches[1], batches[0]):
        loss_of(outputs).backward()


def retained(run, values):
    first, second = run(*values)
    first.sum().backward(retain_graph=True)
    second.square().mean().backward(retain_graph=True)
    loss_of([first, second]).backward()


def one_output_unused(run, values):
    loss_of(run(*values)[1:]).backward()


def frozen(run, values):
    for n in (0, 1, 3):
        values[n].requires_grad_(False)
    return plain_step(run, values)


def all_but_the_head_frozen(run, values):
    for n in range(4):
        values[n].requires_grad_(False)
    assert [y.requires_grad for y in plain_step(run, values)] == [True, False]


def shared_weights(run, values):
    return plain_step(run, [*values[:3], values[2], *values[4:]])


def channels_last(run, values):
    for x in values[:2]:
        x.data = x.data.contiguous(memory_format=torch.channels_last)
    plain_step(run, values)
    assert values[1].grad.stride() == values[1].stride()


def views_as_inputs(run, values):
    x, scale = values[0].transpose(2, 3), values[2][:1].expand(8)
    return plain_step(run, [x, values[1], scale, *values[3:7], values[6][0, :12:2]])


def output_changed_in_place(run, values):
    first, _ = run(*values)
    first.mul_(3).add_(1).relu_().sum().backward()


def unsaved_inputs_changed(run, values):
    shift = values[3] * 1
    outputs = run(*values[:3], shift, *values[4:])
    shift.add_(outputs[0].mean())
    with torch.no_grad():
        values[7].zero_()
    loss_of([*outputs, shift]).backward()


def written_through_data(run, values):
    seen = []
    for grad_mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with grad_mode():
            seen += run(*values)
            values[1].data.mul_(-0.5)
            seen += run(*values)
            values[6].data = values[6].data.t().contiguous().t() + 0.1
            seen += run(*values)
        values[6].data = values[6].data.clone()
    return [y.clone() for y in seen]


def data_replaced_between_the_halves(run, values):
    outputs = run(*values)
    old = values[1].data
    values[1].data = old.contiguous(memory_format=torch.channels_last)
    loss_of(outputs).backward()


def checkpointed(reentrant):
    def habit(run, values):
        outputs = checkpoint(lambda *xs: run(xs[0] * 2, *xs[1:]), *values, use_reentrant=reentrant)
        loss_of(outputs).backward()

    return habit


def saved_elsewhere(run, values):
    def unpack(x):
        return x.mT.contiguous().mT if x.ndim > 1 else x

    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), unpack):
        outputs = run(*values)
    loss_of(outputs).backward(retain_graph=True)
    loss_of(outputs).backward()


def within_lamellas_no_grad(run, values):
    values[2].requires_grad_(False)
    with lm.no_grad():
        return plain_step(run, values)


HABITS = [
    *(plain_step, several_forward_passes, retained, one_output_unused, frozen),
    *(all_but_the_head_frozen, shared_weights, channels_last, views_as_inputs),
    *(output_changed_in_place, unsaved_inputs_changed, written_through_data),
    *(data_replaced_between_the_halves, checkpointed(True), checkpointed(False)),
    *(saved_elsewhere, within_lamellas_no_grad),
]


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_gives_pytorchs_results(habit, region):
    compare(habit, region)


@pytest.mark.parametrize("hooks", [nullcontext, torch.autograd.graph.save_on_cpu])
def test_create_graph_never_runs_on_an_input_that_has_changed(hooks, region):
    values = arguments()
    shift = values[3] * 1
    with hooks():
        first, _ = region(*values[:3], shift, *values[4:])
    shift += 1
    with pytest.raises(RuntimeError, match=r"create_graph=True has been modified.*\(8,\)"):
        torch.autograd.grad(first.sum(), values[0], create_graph=True)


def test_a_gradient_penalty_updates_the_statistics_once(region):
    def habit(run, values):
        x, shift = values[0] * 2, values[3] * values[0].mean()
        first, _ = run(x, *values[1:3], shift, *values[4:])
        (slope,) = torch.autograd.grad(first.sin().sum(), values[0], create_graph=True)
        (slope.square().mean() + first.mean()).backward()
        return [slope]

    compare(habit, region, fallbacks=1)


def test_pytorch_alone_runs_what_it_would_have_to_run_again_each_time():
    region = region_of(net, *arguments())
    for _ in range(4):
        values = arguments()
        first, _ = region(*values)
        torch.autograd.grad(first.sum(), values[0], create_graph=True)
    assert "Lamella" not in first.grad_fn.name() and "create_graph" in region.refusals[0]


@pytest.mark.parametrize("asked", [[0], [7], [2, 6], [0, 7]])
def test_gradients_that_are_not_asked_for_are_not_computed(asked):
    def habit(run, values):
        found = torch.autograd.grad(loss_of(run(*values)), [values[n] for n in asked])
        loss_of(run(values[0] * 2, *values[1:])).backward(inputs=[values[n] for n in asked])
        return found

    compare(habit, region := region_of(net, *arguments()))
    assert asked == [0, 7] or "WeightGradient" not in region.explain()


def test_batched_seeds_go_to_pytorch(region):
    def habit(run, values):
        seeds = torch.eye(24).reshape(24, 4, 6)
        return torch.autograd.grad(run(*values)[0], values[0], seeds, is_grads_batched=True)

    compare(habit, region, fallbacks=1)
    assert not region.refusals


def test_statistics_that_share_memory_go_to_pytorch():
    def function(x, total):
        y = x * 2
        total.copy_(y + 1)
        return (y + 0,)

    def habit(run, values):
        return run(values[0][:3], values[0][2:])

    region = region_of(function, torch.ones(3), torch.ones(3))
    compare(habit, region, function, lambda: [torch.arange(5.0)], fallbacks=1)
    assert "shares memory" in region.refusals[0]
    total = torch.ones(3)
    region(torch.ones(3), total)
    assert total.tolist() == [3, 3, 3] and total._version == 1


@pytest.mark.parametrize("changed", [0, 1, 2, 6])
def test_a_change_to_what_pytorch_would_save_is_its_error(changed, region):
    for run in (region, net):
        values = arguments()
        outputs = run(*values)
        with torch.no_grad():
            values[changed].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss_of(outputs).backward()


def test_so_is_a_change_to_an_output_that_backward_reads():
    x = torch.randn(5, 4, requires_grad=True)
    (y,) = region_of(lambda x: (x.softmax(1),), x)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.mul_(2).sum().backward()


def test_a_second_backward_pass_is_pytorchs_error(region):
    total = sum(y.sum() for y in region(*arguments()))
    total.backward()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        total.backward()


def test_autograd_adopts_the_gradients_without_a_copy(region):
    values, addresses = arguments(), {}
    values[1].data = values[1].data.contiguous(memory_format=torch.channels_last)
    for n in (1, 6):
        values[n].register_hook(lambda grad, n=n: addresses.update({n: grad.data_ptr()}))
    plain_step(region, values)
    assert addresses == {n: values[n].grad.data_ptr() for n in (1, 6)}


def test_memory_goes_back_without_the_collector_with_or_without_backward(region):
    plain_step(region, arguments())
    gc.collect()
    gc.disable()
    try:
        before = heap_use()[0]
        values = arguments()
        shift = values[3] * 1
        first = region(*values[:3], shift, *values[4:])[0]
        shift += first.mean()
        watch = weakref.ref(first.grad_fn)
        assert heap_use()[0] > before
        del first, shift
        assert watch() is None and heap_use()[0] == before

        loss = loss_of(region(*values))
        loss.backward()
        for x in values:
            x.grad = None
        assert heap_use()[0] == before
    finally:
        gc.enable()


def test_a_checkpoint_keeps_nothing_of_ours(region):
    values = arguments()
    loss_of(region(*values))
    before = heap_use()[0]
    loss = checkpoint(lambda *xs: loss_of(region(*xs)), *values, use_reentrant=False)
    assert loss.requires_grad and heap_use()[0] == before


def test_threads_may_call_one_region_at_once():
    region = region_of(net, *arguments())

    def gradients(run, seed):
        values = arguments(seed)
        for _ in range(5):
            plain_step(run, values)
        return [x.grad for x in values]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(gradients, [region] * 8, range(8)))
    for seed, ours in enumerate(found):
        assert_same(ours, gradients(net, seed))
    assert not region.fallbacks


def noisy(x, w):
    return (torch.tanh(functional.dropout(x, 0.5) @ w),)


def noisy_arguments():
    return [torch.ones(16, 8, requires_grad=True), (torch.eye(8) / 4).requires_grad_()]


def test_noise_follows_pytorchs_generator():
    region, values = region_of(noisy, *noisy_arguments()), noisy_arguments()
    torch.manual_seed(1)
    (first,), state, (second,) = region(*values), torch.get_rng_state(), region(*values)
    torch.set_rng_state(state)
    with torch.no_grad():
        assert torch.equal(region(*values)[0], second) and not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(region(*values)[0], first) and not region.fallbacks


@pytest.mark.parametrize("way", ["plain", "reentrant", "not reentrant", "penalty"])
def test_every_gradient_has_the_noise_of_its_forward_pass(way):
    region, kept = region_of(noisy, *noisy_arguments()), []

    def habit(run, values):
        if run is noisy:
            y = torch.tanh((values[0] * kept[0] * 2) @ values[1])
        else:
            reentrant = {"use_reentrant": way == "reentrant"}
            (y,) = checkpoint(run, *values, **reentrant) if "reentrant" in way else run(*values)
            kept.append(y != 0)
        for _ in range(2 * (way == "penalty")):
            (y,) = torch.autograd.grad(y.square().sum(), values[0], create_graph=True)
        y.square().sum().backward()

    compare(habit, region, noisy, noisy_arguments)


def test_numbers_are_part_of_a_plan():
    x, size, y = map(Ref, range(3))
    graph = Graph((x, size), (Node("reshape.default", (x, (size, -1)), (y,)),), (y,))
    region, values = Region(graph, [None], None), torch.arange(12.0, requires_grad=True)
    for rows in (2, 3, 2):
        assert torch.equal(region(values, rows)[0], values.reshape(rows, -1))


def test_what_cannot_be_planned_runs_in_pytorch_and_says_why():
    region = region_of(lambda x: (x * 2,), torch.ones(3))
    assert region(torch.ones(3, dtype=torch.bfloat16))[0].tolist() == [2, 2, 2]
    assert region.fallbacks == 1 and "bfloat16" in region.refusals[0]


def test_a_bad_index_is_pytorchs_error():
    table = torch.ones(4, 2)
    region = region_of(lambda *xs: (functional.embedding(*xs),), torch.tensor([1]), table)
    with pytest.raises(IndexError, match="index out of range in self"):
        region(torch.tensor([4]), table)
    assert region(torch.tensor([3]), table)[0].shape == (1, 2) and region.fallbacks == 1


def _samples():
    """A call for each op of the table of what PyTorch keeps."""

    def unit(*shape):
        return (torch.rand(shape) * 0.8 + 0.1).requires_grad_()

    def rows(*values):
        return torch.tensor(values)

    image, line = unit(2, 2, 3, 3), lambda: unit(2)
    norm = lambda: (image, line(), line(), torch.zeros(2), torch.ones(2))  # noqa: E731
    calls = {
        "clamp": (image, 0.2),
        "pow": (image, 3),
        "prelu": (image, line()),
        "embedding": (unit(3, 2), rows(0, 1)),
        "gather": (line(), 0, rows(0, 1)),
        "index_select": (line(), 0, rows(0, 1)),
        "convolution": (image, unit(2, 2, 1, 1), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1),
        "batch_norm": (*norm(), True, 0.1, 1e-5, False),
        "native_batch_norm": (*norm(), True, 0.1, 1e-5),
        "_native_batch_norm_legit": (*norm(), True, 0.1, 1e-5),
        "_native_batch_norm_legit_no_training": (*norm(), 0.1, 1e-5),
        "group_norm": (image, 2, line()),
        "layer_norm": (image, [3], unit(3)),
        "rms_norm": (image, [3], unit(3)),
        "native_layer_norm": (image, [3], unit(3), None, 1e-5),
        "nll_loss_forward": (unit(2, 2), rows(0, 1), None, 1, -100),
        "bmm": (unit(2, 2, 2), unit(2, 2, 2)),
        "baddbmm": tuple(unit(2, 2, 2) for _ in range(3)),
        "addmm": tuple(unit(2, 2) for _ in range(3)),
        "scaled_dot_product_attention": tuple(unit(1, 2, 3, 4) for _ in range(3)),
    }
    for rank in (1, 2, 3):
        for name in (f"conv{rank}d", f"conv_transpose{rank}d"):
            calls[name] = (unit(*[2] * (rank + 2)), unit(*[2] * (rank + 2)))
    for name in "binary_cross_entropy div linear matmul maximum minimum mm mse_loss mul".split():  # noqa: SIM905
        calls[name] = (unit(2, 2), unit(2, 2))
    for name in ("softmax", "log_softmax"):
        calls[name], calls[f"_{name}"] = (image, 1), (image, 1, False)
    calls["cross_entropy_loss"] = calls["nll_loss"] = (unit(2, 2), rows(0, 1))
    return lambda name: calls.get(name, (image,))


@pytest.mark.parametrize("name", sorted({*region_saving._KEEPS, *region_saving._KEEPS_RESULT}))
def test_pytorch_keeps_what_we_take_it_to_keep(name):
    values, kept = _samples()(name), set()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.add(x.data_ptr()), lambda x: x):
        result = getattr(torch.ops.aten, name)(*values)
    claimed = [values[slot] for slot in region_saving._KEEPS.get(name, ())] or [result]
    assert {x.data_ptr() for x in claimed if isinstance(x, torch.Tensor)} <= kept
