"""Threads, forks, the GIL, and the checks at the border of the native code."""

import contextlib
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import cases
import numpy as np
import pytest
from support import assert_close, assert_equal, normal, run_python

import lamella as lm
from lamella import nn, ops
from lamella.backends.cpu import binding, machine, runtime
from lamella.compiler.plan import Plan
from lamella.core.array import Spec
from lamella.core.backend import Request, select_kernel
from lamella.core.dtypes import FLOAT32
from lamella.core.layout import allocate_bytes
from lamella.primitives.activation import ReLU
from lamella.primitives.elementwise import Add

pytestmark = pytest.mark.usefixtures("restored_threads")


def kernel_of(op, *shapes):
    specs = tuple(Spec(shape, FLOAT32) for shape in shapes)
    request = Request(op, specs, (None,) * len(specs), tuple(op.infer(*specs)))
    return binding.make(select_kernel(request).routines[0])


def wide_net():
    lm.seed(0)
    image = nn.Input((3, 30, 34))
    x = nn.MaxPool(2)(nn.ReLU()(nn.BatchNorm()(nn.Conv(24, 3, padding=1)(image))))
    x = nn.ReLU()(nn.Add()(x, nn.BatchNorm()(nn.Conv(24, 3, padding=1)(nn.Dropout(0.1)(x)))))
    x = nn.AvgPool(3)(nn.ConvTranspose(9, 3, stride=2)(nn.Conv(24, 3, groups=24)(x)))
    return nn.Model(image, nn.Dense(5)(x))


def test_training_gives_the_same_bits_on_any_number_of_threads(isa):
    def trained(threads):
        lm.set_threads(threads)
        model = wide_net()
        trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.01))
        x, y = normal(20, 3, 30, 34), np.arange(20) % 5
        losses = [trainer.step(x, y) for _ in range(3)]
        return model.state() | {"losses": losses, "predictions": model.predict(x)}

    expected = trained(1)
    for threads in (2, 3, 16):
        for name, values in trained(threads).items():
            assert_equal(values, expected[name])


@pytest.mark.parametrize(("family", "seed"), cases.seeds(without=["4d"])[::5])
def test_each_op_gives_the_same_bits_on_any_number_of_threads(family, seed):
    case = cases.make(family, seed)
    lm.set_threads(1)
    expected = cases.run(case, np.float32)
    lm.set_threads(5)
    for name, values in cases.run(case, np.float32).items():
        assert_equal(values, expected[name])


def test_python_threads_can_share_a_model_and_the_pool():
    lm.set_threads(2)
    model, w = wide_net(), normal(8, 3, 3, 3)

    def work(seed):
        x = normal(1 + seed % 3, 3, 30, 34, seed=seed)
        return model.predict(x), ops.conv(x, w).numpy()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(24)))
    for seed, found in enumerate(together):
        for actual, expected in zip(found, work(seed), strict=True):
            assert_equal(actual, expected)


def test_a_launch_lets_other_python_threads_run():
    # The launch counts in memory, and only a thread that runs meanwhile can see it half way.
    count, _, launch = counting_launch(rounds := 200_000, size=4096)
    seen = set()
    for _ in range(20):
        count[:] = 0
        runner = threading.Thread(target=launch)
        runner.start()
        while runner.is_alive():
            seen.add(float(count[0]))
        if len(seen) > 2:
            break
    assert seen - {0, rounds}


@contextlib.contextmanager
def interrupted_when(condition):
    """A signal handler asks again and again, given the running frame, and then acts as Ctrl-C."""

    def handler(_, frame):
        if condition(frame):
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    earlier = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def counting_launch(rounds, size=2**18):
    count = np.zeros(size, np.float32)
    add = kernel_of(Add(), (size,), ())
    launch, blocks = (add, [(0, 0), (1, 0), (0, 0)], None), {0: count, 1: np.ones(1, np.float32)}
    return count, runtime.Runner([launch], blocks), runtime.Runner([launch] * rounds, blocks)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_replay_and_leaves_its_kernels_usable(threads):
    lm.set_threads(threads)
    count, once, launch = counting_launch(rounds := 10**6)
    with interrupted_when(lambda _: count[0]):
        launch()
    assert 0 < count.max() < rounds
    count[:] = 0
    once()
    assert count.min() == count.max() == 1


def test_a_handler_that_returns_may_compute_and_the_replay_goes_on():
    lm.set_threads(3)
    count, _, launch = counting_launch(10**6)
    x, seen = normal(2**18), []

    def compute_thrice(_):
        if count[0]:
            assert_equal(ops.relu(x), np.maximum(x, 0))
            seen.append(count[0])
        return len(set(seen)) == 3

    with interrupted_when(compute_thrice):
        launch()


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_recurrence_whose_tasks_run_through_all_steps(threads):
    lm.set_threads(threads)
    model = nn.Sequential(nn.Input((1, None), kind="sequence"), nn.RNN(1024), nn.LastStep())
    short = normal(40, 1, 3)
    expected = model.predict(short)
    # Were the kernel deaf, this would hang for minutes.
    x = np.ones((40, 1, 200_000), np.float32)
    with interrupted_when(in_replay):
        model.predict(x, batch_size=40)
    assert_equal(model.predict(short), expected)


def in_replay(frame):
    return any(each.f_code is Plan.execute.__code__ for each, _ in traceback.walk_stack(frame))


def test_a_forked_child_computes_on_threads_of_its_own():
    done = run_python("""
        import os, numpy as np, lamella as lm
        from lamella import nn
        lm.set_threads(3)
        model = nn.Sequential(nn.Input((8, 40, 40)), nn.Conv(16, 3), nn.ReLU())
        x = np.random.default_rng(0).random((16, 8, 40, 40))
        expected = model.predict(x)
        if os.fork() == 0:
            same = np.array_equal(model.predict(x), expected)
            threaded = not os.path.isdir("/proc") or len(os.listdir("/proc/self/task")) >= 3
            os._exit(0 if same and threaded else 1)
        print(os.wait()[1], np.array_equal(model.predict(x), expected))
    """)
    assert done.stdout == "0 True\n", done.stderr


def test_the_environment_forces_the_instruction_set_and_the_threads():
    code = "from lamella.backends.cpu import machine; print(*machine.current())"
    assert run_python(code, LAMELLA_ISA="Portable", LAMELLA_THREADS="5").stdout == "portable 5\n"
    assert run_python(code, OMP_NUM_THREADS="1", LAMELLA_THREADS="").stdout.endswith(" 1\n")
    assert "LAMELLA_ISA, on this processor, must be" in run_python(code, LAMELLA_ISA="mmx").stderr
    assert "LAMELLA_THREADS must be" in run_python(code, LAMELLA_THREADS="many").stderr


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**9])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(lm.LamellaError, match="thread count"):
        lm.set_threads(count)


GOOD = np.zeros(64, np.float32)


@pytest.mark.parametrize(
    "buffers",
    [
        [GOOD],
        [GOOD, None],
        [GOOD, GOOD[1:]],
        [GOOD, np.zeros(32, np.float64)],
        [GOOD, np.zeros(128, np.float32)[::2]],
        [GOOD, np.broadcast_to(GOOD, 64)],
        [GOOD, np.zeros(257, np.uint8)[1:].view(np.float32)],
        [GOOD, "text"],
    ],
    ids=["few", "absent", "short", "float64", "strided", "read-only", "misaligned", "no buffer"],
)
def test_a_kernel_refuses_buffers_that_do_not_fit(buffers):
    with pytest.raises((ValueError, TypeError)):
        kernel_of(ReLU(), (64,)).bind(buffers, None)


def test_a_kernel_refuses_scratch_that_does_not_fit():
    settings = {"outer": [8], "length": [8], "inner": [1]}
    kernel = runtime.make_kernel(machine.current_isa(), 1, "softmax", settings)
    memory = allocate_bytes(kernel.scratch_bytes + 64)
    inside = memory[:256].view(np.float32)
    for buffers, scratch in (
        ([GOOD, GOOD], memory[:64]),
        ([GOOD, GOOD], memory[1:]),
        ([GOOD, inside], memory),
    ):
        with pytest.raises(ValueError, match="scratch"):
            kernel.bind(buffers, scratch)


def test_threads_that_run_kernels_at_once_keep_their_scratch_apart():
    lm.set_threads(3)
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((2, n, n), np.float32) for n in (40, 200, 70, 130) * 10]

    def multiply(pair):
        return (lm.Variable(pair[0]) @ pair[1]).numpy()

    with ThreadPoolExecutor(4) as pool:
        for (a, b), found in zip(factors, pool.map(multiply, factors), strict=True):
            assert_close(found, a.astype(float) @ b)


@pytest.mark.parametrize(
    "target",
    [None, (0, 4), (0, -4), (0, 2**62), (1, 2), (2, 0), (3, 0), (9, 0)],
    ids=["absent", "over", "before", "far", "misaligned", "read-only", "unbound", "no block"],
)
def test_a_runner_refuses_an_operand_that_does_not_lie_in_its_block(target):
    relu = kernel_of(ReLU(), (64,))
    blocks = {0: GOOD, 1: allocate_bytes(512), 2: np.broadcast_to(GOOD, 64), 4: GOOD}
    runner = runtime.Runner([(relu, [(2, 0), (1, 256)], None)], blocks)
    with pytest.raises(ValueError, match="operand"):
        runtime.Runner([(relu, [(2, 0), target], None)], blocks)
    with pytest.raises(ValueError, match="operand"):
        runner.run_on({1: GOOD})


KERNELS = """copy dropout sgd adam softmax cross_entropy mse moments normalize
    normalize_sums normalize_gradient merge_moments track_statistics max_pool max_pool_gradient
    avg_pool avg_pool_gradient conv conv_weight_gradient separable adagrad rmsprop adadelta
    add_squares mae huber check_sgd check_adam check_float32 check_float64 restore_32 restore_64
    log_softmax softmax_gradient cumsum_float32 cumsum_int64 soft_cross_entropy group_norm
    layer_norm group_norm_gradient layer_norm_gradient take_steps_float32 return_steps_float32
    interpolate_float32 mix_features"""
SCALARS = """count rows classes channels batch cells elements parts eps count_offset in_channels
    out_channels point_channels source_count target_count delta first sample_step channel_step
    place outer length inner given taken time features points fill low high mode"""
FLAGS = """momentum weighted gradient sum add relu recompute_gate stored_gate keep_gated
    from_batch normalize winners keep count_padding transposed winograd bias moments source_offset
    target_offset variant adjusted clipped guarded judged span"""
LISTS = "input output kernel stride dilation before after shape source_strides target_strides"


def wild_settings(rng):
    settings = {name: [int(rng.integers(1, 40))] for name in SCALARS.split()}
    settings |= {name: [int(rng.integers(2))] for name in FLAGS.split()}
    settings |= {name: rng.choice((1, 1, 1, 2, 3, 6), 3).tolist() for name in LISTS.split()}
    settings["item_bytes"] = [int(rng.choice((1, 2, 4, 8)))]
    settings |= {"groups": [1], "batch": [2], "before": rng.integers(0, 2, 3).tolist()}
    if rng.random() < 0.7:  # Pooling and copies refuse most of the rest.
        settings |= {
            "dilation": [1] * 3,
            "input": [12] * 3,
            "source_count": [99],
            "target_count": [99],
        }
    if rng.random() < 0.4:  # Depthwise, or groups of one input channel.
        settings["groups"] = list(settings["in_channels"])
        settings["out_channels"] = [settings["groups"][0] * int(rng.choice((1, 1, 2)))]
    for name in rng.choice(list(settings), rng.integers(3)):
        extremes = (0, -1, 0.5, np.nan, 2**31, 2**45, 2**63)
        settings[name][-1] = extremes[rng.integers(len(extremes))]
    return settings


def bound_to_junk(kernel, rng):
    """A launch on random bytes, with the types and optional operands that the kernel takes."""
    buffers = [
        None
        if size is None
        else np.frombuffer(bytearray(rng.bytes(size[0] * size[1])), f"u{size[1]}")
        for size in kernel.operands
    ]
    return kernel.bind(buffers, allocate_bytes(kernel.scratch_bytes))


@pytest.mark.parametrize("name", KERNELS.split())
def test_no_settings_or_contents_crash_a_kernel(name, isa):
    """Settings that no op would give, on buffers of random bytes, are refused or run to the end."""
    rng, ran = np.random.default_rng(list(name.encode())), 0
    for _ in range(2000):
        if ran == 25:
            break
        with contextlib.suppress(ValueError, MemoryError):
            kernel = runtime.make_kernel(machine.current_isa(), 2, name, wild_settings(rng))
            if sum(size[0] for size in kernel.operands if size) + kernel.scratch_bytes < 2**24:
                bound_to_junk(kernel, rng)()
                ran += 1
    assert ran == 25
