"""However a sample is cut, its tiles give the results of the whole program."""

import itertools
import math

import numpy as np
import pytest
from local_nets import NETS, case, unet
from support import assert_close, normal

import lamella as lm
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.nn.prediction.sizes import Sizes
from lamella.parallel.placement import key_of
from lamella.parallel.tiles.choice import Choice, Cutting, choose
from lamella.parallel.tiles.running import Tiles
from lamella.parallel.tiles.sections import Section
from lamella.parallel.tiles.stages import stages_of
from lamella.parallel.tiles.sweeps import Sweep


def stages_for(model, shape):
    sizes = Sizes(model, [shape], raw=False, device=None)
    program = sizes.program(sizes.size)
    return stages_of(program, {program.inputs[0]: [axis for axis, _ in sizes.inputs[0]]})


def tiled(stages, cuttings, x, planner):
    result = np.full(stages.program.results[0].spec.shape, np.nan, x.dtype)
    choice = Choice(cuttings, 2**30, 0)
    for _, region, values, _ in Tiles(stages, choice).run(lambda _, box: x[key_of(box)], planner):
        assert np.isnan(result[key_of(region)]).all()
        result[key_of(region)] = values
    return result


def random_cutting(size, random):
    section = int(random.choice([size, size // 2 + 1]))
    step = int(random.integers(size // 3, section + 1))
    return Cutting(section, step, bool(random.integers(2)))


@pytest.mark.parametrize("name", NETS)
def test_any_cutting_gives_the_whole_result(name):
    model, x = case(name)
    expected, random = model.predict(x[:1]), np.random.default_rng(list(name.encode()))
    stages = stages_for(model, x.shape[1:])
    cuttings = [random_cutting(size, random) for size in stages.size]
    assert_close(tiled(stages, cuttings, x[:1], Planner(PlanOptions(poison=True))), expected)


def test_a_section_computes_each_cell_once():
    stages = stages_for(unet(2), (2, 64, 48))
    sweeps = [
        Sweep(stages, cut, range(0, n + 1, 8), gradual=True) for cut, n in enumerate((64, 48))
    ]
    section = Section(stages, sweeps)
    works = list(itertools.chain.from_iterable(map(section.work, section.tiles)))
    for stage in stages.stages:
        cells = sum(math.prod(map(len, work.cells)) for work in works if work.stage is stage)
        assert cells == math.prod(stage.form.shape[2:])


@pytest.mark.parametrize("name", ["unet 1", "tcn"])
def test_a_longer_signal_needs_no_more_plans(name):
    model, counts = case(name)[0], []
    for length in (640, 3200):
        planner, x = Planner(), normal(1, 2, length)
        tiled(stages_for(model, x.shape[1:]), [Cutting(length, 64)], x, planner)
        counts.append(len(planner.plans))
    assert counts[0] == counts[1] <= 4


def test_the_choice_keeps_to_the_memory_and_the_tile():
    stages = stages_for(unet(3, width=16), (2, 512, 512, 256))
    ample, tight = choose(stages, 2**34), choose(stages, 2**27)
    assert tight.nbytes <= 2**27 < ample.nbytes < 2**31
    assert math.prod(each.step for each in choose(stages, 2**34, 20**3).cuttings) <= 32**3
    assert choose(stages, 2**16) is None


def test_a_smaller_tile_takes_less_memory_however_much_is_free():
    stages = stages_for(lm.models.unet((1, None, None, None), 3), (1, 512, 512, 256))
    small, large = (choose(stages, 2**36, edge**3).nbytes for edge in (64, 128))
    assert small <= 2**29 < large < 2**30
