"""Memory stays flat over a long run, and what cannot fit is refused before it is touched."""

import gc
import itertools
import sys
import tracemalloc

import numpy as np
import pytest
from support import normal, run_python

import lamella as lm
from lamella import nn, ops
from lamella.core import memory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_control_group_counts_what_is_in_use(tmp_path, line, file):
    files = {"proc/self/cgroup": f"{line}\n", f"sys/fs/cgroup/{file}": "500000000\n"}
    files["proc/self/status"] = "VmSize:\t 9000000 kB\nRssAnon:\t  195313 kB\n"
    write(tmp_path, files | {"sys/fs/cgroup/job/step/memory.max": "max\n"})
    assert memory.limit(tmp_path) == 500_000_000
    memory.require_room(299_000_000, "this", "do that", tmp_path)
    with pytest.raises(lm.LamellaError, match="301 MB for this: .* container is 500 MB.* 200 MB"):
        memory.require_room(301_000_000, "this", "do that", tmp_path)


def test_weights_beyond_the_machine_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"400,000,000 MB for weights of shape \(10000000, "):
        nn.Sequential(nn.Input(10**7), nn.Dense(10**7))


def test_a_batch_beyond_the_machine_is_refused_and_the_model_lives_on():
    model = nn.Sequential(nn.Input((1, None)), nn.Conv(2**14, 1), nn.ReLU(), nn.GlobalAvgPool())
    x = np.broadcast_to(np.float32(1), (1, 1, 2**30))
    with pytest.raises(MemoryError, match=r"70,3\d\d,\d\d\d MB for a step of the model"):
        model.predict(x)
    assert model.predict(x[..., :5]).shape == (1, 2**14)


@linux_only
@pytest.mark.parametrize(
    ("action", "refusal"),
    [
        ("nn.Sequential(nn.Input(2500), *[nn.Dense(2500) for _ in range(9)])", "25 MB for weights"),
        # The weights fit, but not with their gradient and Adam's state.
        (
            "lm.Trainer(nn.Sequential(nn.Input(2500), nn.Dense(4000)), 'mse', lm.optim.Adam(1))"
            ".step(np.ones((1, 2500)), np.ones((1, 4000)))",
            "MB for a step of the model",
        ),
        ("lm.Variable(np.ones((9000, 1))) + np.ones(9000)", "MB for an array"),
    ],
    ids=["building", "planning", "eager"],
)
def test_a_limit_on_the_process_is_kept_to(action, refusal):
    done = run_python(f"""
        import resource, numpy as np, lamella as lm
        from lamella import nn
        lm.set_threads(1)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 120_000_000, resource.RLIM_INFINITY))
        try:
            {action}
        except lm.LamellaError as error:
            print(error)
    """)
    assert refusal in done.stdout, done.stderr
    assert "'ulimit -v'" in done.stdout


def growth(action, warm_up, count):
    """The bytes that `count` more calls leave behind, in Python's objects and NumPy's arrays."""
    numbers = itertools.count()

    def held_after(calls):
        for number in itertools.islice(numbers, calls):
            action(number)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(warm_up)
        return held_after(count) - before
    finally:
        tracemalloc.stop()


def test_steps_leave_nothing_behind():
    model = nn.Sequential(nn.Input((2, 8)), nn.Conv(4, 3), nn.BatchNorm(), nn.Dropout(0.1))
    trainer = lm.Trainer(model, "mse", lm.optim.Adam(1e-3))
    x, y = normal(4, 2, 8), normal(4, 4, 6)
    assert growth(lambda _: trainer.step(x, y), 100, 2000) < 8 * 2000


def test_a_weight_keeps_no_packed_copy_for_each_input_size():
    weight = lm.Variable(shape=(32, 32, 3))
    weight.assign(normal(32, 32, 3))
    for length in range(3, 300):
        ops.conv(np.ones((1, 32, length), np.float32), weight)
    assert 0 < len(weight.data.storage.derived) < 12
