"""Regions on PyTorch's OpenMP team. The process is a fresh one, so that threads can be counted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS

PROGRAM = """
import os, signal, threading, time
import torch
import lamella as lm
from pytorch.regions import region_of
from lamella.backends.cpu.runtime import heap_use

def net(x, w):
    for _ in range(2):
        x = torch.nn.functional.conv2d(x, w, padding=1).relu()
    return (x,)

torch.manual_seed(0)
x, w = torch.randn(8, 16, 24, 24), (torch.randn(16, 16, 3, 3) / 9).requires_grad_()
region = region_of(net, x, w)

def gradient():
    return torch.autograd.grad(region(x, w)[0], w, x)[0].numpy().tobytes()

def threads():
    return set(os.listdir("/proc/self/task"))

torch.set_num_threads(1)
alone = gradient()
torch.set_num_threads(3)
torch.ones(10**6).exp_()
before = threads()
print("same bits", gradient() == alone)
lm.set_threads(3)
layers = lm.nn.Input((16, 24, 24)), lm.nn.Conv(16, 3), lm.nn.MaxPool(2)
lm.nn.Sequential(*layers).predict(x[:4].numpy())
print("no new threads", threads() == before)

if (child := os.fork()) == 0:
    signal.alarm(30)
    os._exit(gradient() != alone)
print("fork", os.waitpid(child, 0)[1] == 0 and gradient() == alone)

found = []
others = [threading.Thread(target=lambda: found.append(gradient())) for _ in range(3)]
for thread in others:
    thread.start()
for thread in others:
    thread.join()
print("several teams", found == [alone] * 3)

def long(x):
    for _ in range(400):
        x = (x @ x).tanh()
    return (x,)

slow, large, taken = region_of(long, torch.ones(2, 2)), torch.zeros(2000, 2000), heap_use()[0]
def interrupt():
    while heap_use()[0] < taken + large.nbytes:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
threading.Thread(target=interrupt).start()
try:
    slow(large)
except KeyboardInterrupt as error:
    within = error.__traceback__
    while within.tb_next:
        within = within.tb_next
    print("interrupt", within.tb_frame.f_code.co_qualname == "Halves.forward")
print("after it", heap_use()[0] < taken + large.nbytes and gradient() == alone)
print("fallbacks", not region.fallbacks and not slow.fallbacks)
"""


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads in /proc")
def test_the_team_gives_the_same_bits_and_survives_forks_threads_and_interrupts():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])},
        capture_output=True,
        text=True,
        timeout=120,
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 7 and all(line.endswith("True") for line in lines), (
        done.stdout + done.stderr
    )
