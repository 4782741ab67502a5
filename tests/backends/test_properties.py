"""Float32 on each instruction set against the float64 NumPy meaning, over random geometry."""

from functools import cache

import cases
import nets
import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, LAYOUTS, assert_all_close, assert_close, normal

import lamella as lm
from lamella import ops
from lamella.core.execute import call
from lamella.core.op import Op


@cache
def oracle(family, seed):
    case = cases.make(family, seed)
    case.layouts = ["plain"] * len(case.layouts)
    return cases.run(case, np.float64)


@pytest.mark.parametrize(("family", "seed"), cases.seeds())
def test_values_and_gradients(family, seed, isa):
    cases.check(cases.make(family, seed), oracle(family, seed))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", nets.PARAMETER_SHAPES, ids=str)
@pytest.mark.parametrize("name", nets.OPTIMIZERS)
def test_optimizer_updates(name, shape, layout, isa):
    expected = nets.optimized(name, shape, np.float64)
    assert_close(nets.optimized(name, shape, np.float32, layout), expected)


@pytest.mark.parametrize("name", nets.NETS)
def test_gradients_of_a_whole_net(name, isa):
    def results(dtype):
        model, loss = nets.build(name, dtype)
        x, y, weights = next(nets.batches(model, loss))
        outputs = model(x, training=True)
        gradients = lm.grad(getattr(ops, loss)(outputs, y, weights=weights), model.parameters())
        flat = np.concatenate([gradient.ravel() for gradient in gradients])
        return {"outputs": outputs, "gradients": flat, "predictions": model.predict(x)}

    assert_all_close(results(np.float32), results(np.float64))


@pytest.mark.parametrize("optimizer", ["momentum", "tuned_adam"])
@pytest.mark.parametrize("name", nets.NETS)
def test_the_trainer_agrees_with_a_loop_of_ones_own(name, optimizer):
    (trained, loss), (looped, _) = nets.build(name, np.float64), nets.build(name, np.float64)
    trainer, own = lm.Trainer(trained, loss, nets.optimizer(optimizer)), nets.optimizer(optimizer)
    for x, y, weights in nets.batches(trained, loss):
        with getattr(ops, loss)(looped(x, training=True), y, weights=weights) as value:
            value.backward()
            assert_close(trainer.step(x, y, weights=weights), value, FLOAT64_TOLERANCE)
        own.step(looped.parameters())
        own.zero_grad(looped.parameters())
    assert_all_close(trained.state(), looped.state(), FLOAT64_TOLERANCE)


def test_an_element_that_a_kernel_skips_shows_as_nan():
    class Forgetful(Op):
        def compute(self, out, x):
            out[0][1:] = x[1:]

    result = call(Forgetful(), lm.Variable(normal(3)).data).read()
    assert np.isnan(result).tolist() == [True, False, False]
