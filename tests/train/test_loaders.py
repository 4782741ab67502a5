"""Data sets with `__getitem__` and iterables of batches, which are read anew in each epoch."""

import random

import numpy as np
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, ShapeError
from lamella.train.callbacks import Progress

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(22, 5)).astype("float32")
Y = (X[:, 0] > 0).astype(int)
W = RANDOM.uniform(0.5, 2, 22)
BATCHES = [(X[at : at + 4], Y[at : at + 4]) for at in range(0, 22, 4)]
OWN = np.random.default_rng(5)


class Items:
    def __init__(self, item, count=22):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return self.item(row)


class Stream:
    def __init__(self, items):
        self.items, self.passes = items, 0

    def __iter__(self):
        self.passes += 1
        yield from self.items


class CrashError(Exception):
    pass


def trainer(*layers, loss="cross_entropy"):
    lm.seed(0)
    layers = layers or (nn.Input(5), nn.Dense(6), nn.Tanh(), nn.Dense(2))
    return lm.Trainer(nn.Sequential(*layers), loss, lm.optim.Adam(0.05))


def fitted(*data, layers=(), **options):
    own = trainer(*layers)
    history = own.fit(*data, **{"epochs": 3, "batch_size": 4} | options)
    return [values.tolist() for values in own.model.state().values()], list(history)


def crash_at(update, action=None):
    updates = iter(range(1, 1000))

    def on_step(step, steps, loss):
        if next(updates) == update:
            if action is None:
                raise CrashError
            action()

    return on_step


@pytest.mark.parametrize(
    "item",
    [
        lambda row: (X[row], Y[row]),
        lambda row: [X[row].tolist(), int(Y[row])],
        lambda row: (X[row], Y[row : row + 1].astype("float32"), f"{row}.nii", {"path": "a"}),
        lambda row: {"image": X[row], "label": Y[row], "index": row, "path": None},
        lambda row: {"input": X[row], "Target": Y[row]},
    ],
)
def test_items_train_as_their_arrays_do(item):
    expected = fitted(X, Y, validation=(X, Y))
    assert fitted(Items(item), validation=Items(item)) == expected
    samples = list(map(item, range(22)))
    assert fitted(samples, validation=samples) == expected


def test_items_take_weights_a_fraction_and_accumulation_as_arrays_do():
    options = {"validation": 0.25, "accumulate": 2}
    expected = fitted(X, Y, weights=W, **options)
    assert fitted(Items(lambda row: (X[row], Y[row], W[row])), **options) == expected
    assert fitted(Items(lambda row: (X[row], Y[row])), weights=W, **options) == expected


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.parametrize(
    "loader",
    [
        BATCHES,
        Stream(BATCHES),
        Stream([{"x": x, "y": y} for x, y in BATCHES]),
        Stream([*BATCHES, (X[:0], Y[:0])]),
        Stream(list(zip(X, Y, strict=True))),
        Items(BATCHES.__getitem__, 6),
        list(lm.data.Dataset(X, Y).batches(4)),
    ],
)
def test_an_iterable_keeps_its_batches_and_their_order(loader, accumulate):
    expected = fitted(X, Y, shuffle=False, accumulate=accumulate, validation=(X, Y))
    assert fitted(loader, accumulate=accumulate, validation=loader) == expected
    assert trainer().evaluate(loader) == pytest.approx(trainer().evaluate(X, Y))
    assert trainer().model.predict(loader) == pytest.approx(trainer().model.predict(X), abs=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("form", [tuple, list, lambda x: {"image": x[0], "label": x[1]}])
def test_a_short_list_of_batches_is_not_taken_for_x_and_y(count, form):
    expected = fitted(X, Y, validation=[X[: 4 * count], Y[: 4 * count].tolist()])
    assert fitted(X, Y, validation=list(map(form, BATCHES[:count]))) == expected


@pytest.mark.parametrize("form", [list, np.ndarray.tolist])
@pytest.mark.parametrize("count", [2, 5])
def test_x_and_y_that_are_lists_of_samples_are_not_taken_for_two_items(form, count):
    x = RANDOM.normal(size=(count, 2, 3))

    def run(validation):
        own = trainer(nn.Input((2, 3)), nn.Conv(2, 1), loss="mse")
        return list(own.fit(x, -x, validation=validation))

    assert run((form(x), form(-x))) == run((x, -x)) == run(list(zip(x, -x, strict=True)))


@pytest.mark.parametrize("loader", [BATCHES, Stream(BATCHES), list(zip(X, Y, strict=True))])
def test_a_model_with_no_input_is_built_from_the_items(loader):
    options = {"shuffle": False, "epochs": 1}
    assert fitted(loader, layers=[nn.Dense(2)], **options) == fitted(
        X, Y, layers=[nn.Dense(2)], **options
    )


def test_each_epoch_is_one_pass_and_needs_no_length(tmp_path, capsys):
    training, validation, steps = Stream(BATCHES), Stream(BATCHES[:2]), []
    fitted(
        training,
        validation=validation,
        out=tmp_path,
        callbacks=Progress(0),
        on_step=lambda *step: steps.append(step[:2]),
    )
    assert (training.passes, validation.passes) == (3, 3)
    assert steps[5:7] == [(6, 6), (1, 6)]
    printed = capsys.readouterr().out
    assert "epoch 1/3  step 2/? " in printed and "epoch 2/3  step 2/6 " in printed


def test_what_can_be_gone_through_only_once_is_refused():
    class Once:
        batches = iter(BATCHES)

        def __iter__(self):
            return self.batches

    class Rewinding:
        def __iter__(self):
            self.rest = iter(BATCHES)
            return self

        def __next__(self):
            return next(self.rest)

    for once in ((x for x in BATCHES), iter(BATCHES), map(tuple, BATCHES), Once()):
        with pytest.raises(ArgumentError, match="read anew in each epoch"):
            fitted(once)
    with pytest.raises(ArgumentError, match="in the validation data: a generator"):
        fitted(X, Y, validation=(x for x in BATCHES))
    assert fitted(Rewinding()) == fitted(BATCHES)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Items(X.__getitem__), {}, "no labels: an item holds only inputs"),
        (Stream([X]), {}, "no labels"),
        (Items(lambda row: {"image": X[row], "kind": 1}), {}, r"keys \['image', 'kind'\]"),
        (Items(lambda row: {"ct": X[row], "label": 1}), {}, "none is known as the input"),
        (Items(lambda row: {"x": X[row], "label": 1, "y": 0}), {}, "either of 'label' and 'y'"),
        (Items(lambda row: (X[row], Y[row], row)), {}, "only weights, as floats"),
        (Items(lambda row: (X[row], "cat")), {}, "must hold real numbers"),
        (Items(lambda row: (X[row], 7 * (row == 13))), {}, "7 in sample 13"),
        (Items(lambda row: (X[row] + (np.inf if row == 9 else 0), 0)), {}, "inf in sample 9"),
        (Items(X.__getitem__, 0), {}, "no samples"),
        (Stream([]), {}, "no samples"),
        (Stream([(X, Y[:3])]), {}, "one row for each sample"),
        (Stream(BATCHES), {"validation": 0.2}, "give the validation data apart"),
        (Stream(BATCHES), {"weights": W}, "cannot be picked out"),
        (Stream(BATCHES), {"y": Y}, "leave y out"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(ArgumentError, match=message):
        fitted(data, **options)


def test_several_inputs_come_flat_nested_or_by_name():
    def run(data, *y):
        lm.seed(0)
        a, b = nn.Input(2, name="a"), nn.Input(3, name="b")
        model = nn.Model([a, b], nn.Dense(2)(nn.Concat()(a, b)))
        return list(lm.Trainer(model, "cross_entropy").fit(data, *y, epochs=2, batch_size=4))

    a, b = X[:, :2], X[:, 2:]
    expected = run([a, b], Y)
    assert run(Items(lambda row: (a[row], b[row], Y[row]))) == expected
    assert run(Items(lambda row: ((a[row], b[row]), Y[row]))) == expected
    assert run(Items(lambda row: {"b": b[row], "a": a[row], "label": Y[row]})) == expected


def test_a_loss_with_no_targets_takes_inputs_alone():
    def run(data):
        own = trainer(loss=lambda outputs: outputs**2)
        return list(own.fit(data, epochs=2, batch_size=4, shuffle=False))

    batches = [x for x, _ in BATCHES]
    for data in (Items(X.__getitem__), Stream(batches), batches, [(x,) for x in batches], list(X)):
        assert run(data) == run(X)


def unet():
    return nn.Input((1, None, None)), nn.Conv(2, 3, padding="same")


def images(row, side=6):
    image = np.random.default_rng(row).normal(size=(1, side, side)).astype("float32")
    return image, (image > 0).astype("float32")


@pytest.mark.parametrize(
    "form",
    [
        lambda crops: crops,
        lambda crops: [{"image": x, "label": y} for x, y in crops],
        lambda crops: tuple(map(list, zip(*crops, strict=True))),
        lambda crops: [(x[0], y[0]) for x, y in crops],
    ],
)
def test_the_crops_of_an_item_join_its_batch(form):
    data = Items(lambda row: form([images(3 * row + crop) for crop in range(3)]), 4)
    x, y = map(np.array, zip(*map(images, range(12)), strict=True))
    expected = fitted(x, y, layers=unet(), batch_size=6, shuffle=False)
    assert fitted(data, layers=unet(), batch_size=2, shuffle=False) == expected


def test_shapes_may_change_between_batches_and_within_those_that_are_only_scored():
    data = Items(lambda row: images(row, 4 + row // 2), 6)
    batches = [(x[None], y[None]) for x, y in map(data.item, range(6))]
    options = {"shuffle": False, "accumulate": 2}
    expected = fitted(batches, layers=unet(), validation=batches, **options)
    assert fitted(data, layers=unet(), batch_size=1, validation=data, **options) == expected
    assert trainer(*unet()).evaluate(data) == pytest.approx(trainer(*unet()).evaluate(batches))
    with pytest.raises(ShapeError, match="batch_size=1"):
        fitted(data, layers=unet())


def test_whole_images_that_the_strides_do_not_divide_are_scored_as_they_are_predicted(tmp_path):
    random = np.random.default_rng(0)
    images = [random.normal(size=(1, *size)) for size in ((8, 8), (7, 9), (10, 5))]
    items = [{"image": x, "label": (x > 0).astype("uint8")} for x in images]
    model = lm.models.unet((1, None, None), 2, width=2, depth=1)
    trainer = lm.Trainer(model, "cross_entropy", metrics=["accuracy"])
    (record,) = trainer.fit(items[:1], validation=items[1:], out=tmp_path, report=True)
    for item in items[1:]:
        found = model.predict(item["image"][None])[0]
        loss = -np.log(np.take_along_axis(found, item["label"], 0)).mean()
        wanted = {"loss": loss, "accuracy": (found.argmax(0) == item["label"]).mean()}
        assert trainer.evaluate([item]) == pytest.approx(wanted, rel=1e-5)
    assert record["val_loss"] == pytest.approx(trainer.evaluate(items[1:])["loss"])
    with pytest.raises(lm.LamellaError, match="Concat"):
        trainer.fit(items[1:2])


def test_sequences_of_different_lengths_are_padded_and_masked():
    samples = [(RANDOM.normal(size=(3, 2 + row)), row % 2) for row in range(9)]
    own = trainer(nn.Input((3, None), kind="sequence"), nn.GlobalAvgPool(), nn.Dense(2))
    expected = np.mean([own.evaluate(x[None], [y])["loss"] for x, y in samples])
    assert own.evaluate(samples)["loss"] == pytest.approx(expected)


class Noisy(Items):
    def __init__(self):
        super().__init__(None)
        self.parts = {"twins": [np.random.RandomState(1), np.random.RandomState(1)]}
        self.seen = []

    def __getitem__(self, row):
        first, second = (twin.rand() for twin in self.parts["twins"])
        assert first == second
        draws = [first, np.random.rand(), random.random(), OWN.random(), 0]
        self.seen.append((row, *draws[:4]))
        return X[row] + draws, Y[row]


def test_random_items_are_new_in_each_epoch_and_leave_the_users_streams_alone():
    def states():
        legacy = np.random.get_state(), data.parts["twins"][0].get_state()
        return [x[1].tolist() for x in legacy], random.getstate(), OWN.bit_generator.state

    data = Noisy()
    before = states()
    fitted(data, shuffle=False)
    assert states() == before
    assert len(np.unique(np.array(data.seen[-66:])[:, 1:])) == 4 * 66


@pytest.mark.parametrize("accumulate", [1, 2])
def test_random_items_resume_to_the_same_bits(tmp_path, accumulate):
    options = {"checkpoint_steps": 1, "accumulate": accumulate, "validation": Noisy()}
    with pytest.raises(CrashError):
        fitted(Noisy(), out=tmp_path, on_step=crash_at(5), **options)
    OWN.random(), random.random()
    steps = []
    resumed = fitted(Noisy(), out=tmp_path, on_step=lambda *x: steps.append(x), **options)
    assert resumed == fitted(Noisy(), **options)
    assert len(steps) == 18 // accumulate - 4


@pytest.mark.parametrize("signalled", [False, True])
def test_an_iterable_resumes_at_the_start_of_its_epoch(tmp_path, signalled, ctrl_c):
    action = ctrl_c if signalled else None
    with pytest.raises((CrashError, KeyboardInterrupt)):
        fitted(Stream(BATCHES), out=tmp_path, on_step=crash_at(9, action), checkpoint_steps=1)
    steps = []
    resumed = fitted(Stream(BATCHES), out=tmp_path, on_step=lambda *x: steps.append(x[0]))
    assert resumed == fitted(BATCHES)
    assert steps == [1, 2, 3, 4, 5, 6] * 2


def test_an_iterables_generators_go_on_from_where_they_were(tmp_path):
    class Shuffling:
        def __init__(self):
            self.own = np.random.default_rng(0)
            np.random.seed(0), random.seed(0)

        def __iter__(self):
            for at in self.own.permutation(6):
                yield BATCHES[at][0] + np.random.randn() + random.gauss(), BATCHES[at][1]

    with pytest.raises(CrashError):
        fitted(Shuffling(), validation=Shuffling(), out=tmp_path, on_step=crash_at(9))
    resumed = fitted(Shuffling(), validation=Shuffling(), out=tmp_path)
    assert resumed == fitted(Shuffling(), validation=Shuffling())


def test_a_signal_in_the_validation_does_not_repeat_the_epoch(tmp_path, ctrl_c):
    class Interrupting(Stream):
        def __iter__(self):
            if self.passes == 1:
                ctrl_c()
            return super().__iter__()

    with pytest.raises(KeyboardInterrupt):
        fitted(BATCHES, validation=Interrupting(BATCHES), out=tmp_path)
    resumed = fitted(BATCHES, validation=Stream(BATCHES), out=tmp_path)
    assert resumed == fitted(BATCHES, validation=BATCHES)


def test_other_data_is_noticed_unless_it_varies_by_itself(tmp_path):
    def unseeded(row):
        return X[row] + np.random.default_rng().random(), Y[row]

    class Shuffled:
        def __iter__(self):
            return (BATCHES[at] for at in np.random.default_rng().permutation(6))

    for name, data in (("a", Items(unseeded)), ("b", Shuffled())):
        fitted(data, out=tmp_path / name, epochs=1)
        assert len(fitted(data, out=tmp_path / name)[1]) == 3
    for name, form in (("c", lambda x: Items(x.__getitem__)), ("d", Stream)):
        fitted(form(list(zip(X, Y, strict=True))), out=tmp_path / name, epochs=1)
        with pytest.raises(ArgumentError, match="the training data: was"):
            fitted(form(list(zip(-X, Y, strict=True))), out=tmp_path / name)


def test_transforms_are_fitted_and_the_report_is_written(tmp_path):
    own, data = trainer(nn.Input(5), nn.Standardize(), nn.Dense(2)), Stream(BATCHES)
    own.fit(data, validation=data, out=tmp_path, report=True)
    assert own.model.layers[0](X).numpy().mean(0) == pytest.approx(0, abs=1e-6)
    assert "<td>22</td>" in (tmp_path / "report.html").read_text().replace(' class="number"', "")
