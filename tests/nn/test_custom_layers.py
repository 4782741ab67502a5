"""Layers that users write: from scratch, around sublayers, or on top of built-in ones."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops

X = normal(6, 3)


class Scale(nn.Layer):
    def __init__(self, start=2):  # It does not call super().__init__.
        self.start = start

    def build(self, shape):
        self.gain = trainable(np.full(shape, self.start))

    def forward(self, x):
        return x * self.gain


class Stack(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Dense(3), {"norm": nn.BatchNorm()}]
        self.extra = []

    def forward(self, x):
        x = self.blocks[1]["norm"](self.blocks[0](x))
        for layer in self.extra:
            x = layer(x)
        return x


def trainer_for(*layers, shape=3):
    return lm.Trainer(nn.Sequential(nn.Input(shape), *layers), "mse", lm.optim.SGD(0.1))


def test_a_layer_from_scratch_is_trained_and_reinitialized():
    layer = Scale(5)
    trainer = trainer_for(layer)
    assert list(trainer.model.state()) == ["scale_1.gain"]
    assert trainer.step(X, X) > trainer.step(X, X)
    layer.reinitialize()
    assert_equal(layer.gain, [5, 5, 5])
    assert repr(layer) == "Scale(start=5)"


def test_sublayers_are_found_in_lists_and_dicts():
    layer = Stack()
    layer(X)
    assert {"blocks.0.weight", "blocks.1.norm.running_mean"} <= layer.state().keys()
    assert len(layer.parameters()) == 4


def test_sublayers_run_in_their_callers_mode():
    layer = Stack()
    norm = layer.blocks[1]["norm"]
    trainer = trainer_for(layer)
    trainer.model.predict(X)
    assert norm.trained_batches == 0
    trainer.step(X, X)
    layer(X, training=True)
    norm(X)
    assert norm.trained_batches == 2


def test_a_sublayer_can_be_given_another_mode():
    class AlwaysDrop(nn.Layer):
        drop = nn.Dropout(1)

        def forward(self, x, training):
            return self.drop(x, training=not training)

    assert_equal([AlwaysDrop()(X), AlwaysDrop()(X, training=True)], [0 * X, X])


def test_a_sublayer_appended_later_is_trained_from_its_first_step():
    layer, late = Stack(), Scale(2)
    trainer = trainer_for(layer)
    trainer.step(X, X)
    layer.extra.append(late)
    trainer.step(X, X)
    assert (late.gain.numpy() != 2).all()


def test_sublayers_are_built_with_the_model_even_if_there_is_a_shape_rule():
    class Shaped(Stack):
        plannable = True

        def output_shape(self, shape):
            return [3]

    trainer = trainer_for(Shaped())
    assert len(trainer.model.parameters()) == 4
    assert trainer.step(X, X) > trainer.step(X, X)


def test_sublayers_made_in_build_inherit_freezing_and_dtype():
    class Late(nn.Layer):
        def build(self, shape):
            self.inner = nn.Dense(shape[0])

        def forward(self, x):
            return self.inner(x)

    layer = Late().freeze().astype("float64")
    layer(X)
    assert [(p.dtype, p.requires_grad) for p in layer.parameters()] == [(np.float64, False)] * 2


class Branching(nn.Layer):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_control_flow_is_followed_at_every_step():
    trainer, ones = trainer_for(Branching()), np.ones((2, 3))
    assert [trainer.step(sign * ones, ones) for sign in (1, -1)] == [0, 0]
    assert_equal(trainer.model.predict(-ones), ones)


def test_a_layer_that_opts_into_planning_cannot_read_values():
    class Promising(Branching):
        plannable = True

    with pytest.raises(lm.LamellaError, match="plannable = False"):
        trainer_for(Promising()).step(X, X)


class Warming(Scale):
    """Its number and its noise change at every step, and it keeps a running average."""

    def build(self, shape):
        super().build(shape)
        self.average, self.calls = lm.Variable(np.zeros(shape, "float32")), 0

    def forward(self, x, training):
        if training:
            self.calls += 1
            self.average.assign(0.5 * self.average + 0.5 * x.mean(0))
        noise = normal(3, seed=self.calls)
        return ops.tanh(super().forward(x) / (1 + self.calls)) + noise - self.average


def test_layers_and_losses_that_promise_nothing_share_one_plan_and_never_go_stale():
    seen = []
    for plan in (False, lm.PlanOptions(poison=True)):
        lm.seed(0)
        model = nn.Sequential(nn.Input(3), nn.Dense(3), Warming(), nn.BatchNorm())
        trainer = lm.Trainer(model, lambda y, t: abs(y - t), lm.optim.SGD(0.1), plan=plan)
        seen.append([(trainer.step(X, X), *model.predict(X).ravel()) for _ in range(5)])
    assert_close(*seen)
    assert len(trainer.stepper.planner.plans) == len(model.predict_planner.plans) == 1
    assert "warming_1" in str(trainer.profile(X, X, seconds=0)) and model[1].calls == 5


@pytest.mark.parametrize("promised", [False, True])
def test_a_custom_op_and_an_assignment_in_a_planned_layer(promised):
    cube = lm.custom_op(lambda x: x**3, lambda delta, y, x: 3 * x**2 * delta)

    class Cubed(Scale):
        plannable = promised

        def build(self, shape):
            super().build(shape)
            self.total = lm.Variable(np.zeros(shape, "float32"))

        def forward(self, x, training):
            if training:
                self.total.assign(self.total + x.sum(0))
            return cube(ops.tanh(x * self.gain))

    states = []
    for plan in (False, True):
        model = nn.Sequential(nn.Input(3), Cubed())
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1), plan=plan)
        for _ in range(3):
            trainer.step(X, X)
        states.append(list(model.state().values()))
    assert_close(*states)
    assert "numpy" in str(trainer.profile(X, X, seconds=0))


def test_a_lazy_constant_first_read_while_recording_keeps_its_value():
    offset = lm.lazy(lambda: ops.exp(np.zeros(3, np.float32)))

    class Shift(nn.Layer):
        plannable = True

        def output_shape(self, shape):
            return shape

        def forward(self, x):
            return x + offset

    assert_close(nn.Sequential(nn.Input(3), Shift()).predict(X), X + 1)
    assert_equal(offset, [1, 1, 1])


class Summed:
    def forward(self, x):
        y = super().forward(x)
        return y.sum(1, keepdims=True) if y.max() > -np.inf else y


@pytest.mark.parametrize("through_mixin", [False, True])
def test_a_new_forward_drops_the_shape_rule_and_planning_of_its_base(through_mixin):
    class Direct(nn.Dense):
        def forward(self, x):
            y = super().forward(x)
            return y.sum(1, keepdims=True) if y.max() > -np.inf else y

    class Mixed(Summed, nn.Dense):
        pass

    model = nn.Sequential(nn.Input(3), (Mixed if through_mixin else Direct)(4))
    assert model.predict(X).shape[1:] == model.graph.outputs[0].shape == (1,)


def test_a_model_whose_forward_is_wrapped_predicts_and_trains_through_it():
    class Gated(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Input(3), nn.Dense(3), nn.BatchNorm())
            self.gate, self.head = trainable(0.5), nn.Dense(1)

        def forward(self, x):
            return self.head(x + self.gate * super().forward(x))

    model = Gated()
    assert_close(model.predict(X), model(X))
    lm.Trainer(model, "mse").step(X, X[:, 0])
    assert {"gate", "head.weight", "dense_1.weight"} <= model.state().keys()
    assert float(model.gate) != 0.5
    assert model["batch_norm_1"].trained_batches == 1
    model.reinitialize()
    assert float(model.gate) == 0.5


def test_a_model_subclass_may_describe_its_graph_in_its_constructor():
    class Net(nn.Model):
        def __init__(self, width):
            source, self.body = nn.Input(3), nn.Dense(width)
            super().__init__(source, self.body(source))

    assert list(Net(4).state()) == ["dense_1.weight", "dense_1.bias"]


@pytest.mark.parametrize("calls_super", [False, True])
def test_a_model_subclass_without_a_graph_is_pointed_to_layer(calls_super):
    class Net(nn.Model):
        def __init__(self):
            if calls_super:
                super().__init__()

        def forward(self, x):
            return x

    with pytest.raises(lm.LamellaError, match=r"subclass nn\.Layer"):
        Net()(X)


def test_a_free_length_passes_through_a_layer_with_no_shape_rule():
    class Residual(nn.Layer):
        def __init__(self):
            self.body = nn.Sequential(nn.Conv(2, 3, padding="same"), nn.ReLU())

        def forward(self, x):
            return x + self.body(x)

    trainer = trainer_for(Residual(), shape=(2, None))
    assert trainer.model.graph.outputs[0].shape == (2, None)
    assert trainer.step(normal(2, 2, 7), normal(2, 2, 7)) > 0


def test_a_layer_of_several_inputs():
    class Difference(nn.Layer):
        def forward(self, a, b):
            return a - b

    a, b = nn.Input(3), nn.Input(3)
    assert_equal(nn.Model([a, b], Difference()([a, b]))(X, 2 * X), -X)


def test_float64_weights_in_a_float32_model_are_trained():
    class Wide(Scale):
        def build(self, shape):
            self.gain = lm.Variable(np.ones(shape), requires_grad=True)

    trainer, weights = trainer_for(Wide(), nn.Dense(3)), np.ones(6)
    assert trainer.step(X, X, weights=weights) > trainer.step(X, X, weights=weights)


def test_other_variables_are_state_unless_they_are_private():
    layer = Scale()
    layer.count, layer._cache = lm.Variable(0), lm.Variable(0)
    layer(X)
    assert list(layer.state()) == ["count", "gain"]
    assert [weight is layer.gain for weight in layer.parameters()] == [True]


def test_methods_that_do_not_fit_their_call():
    class NoShape(Scale):
        def build(self):
            pass

    class Reducing(nn.Layer):
        def forward(self, x):
            return x.sum()

    for mistake, message in (
        (lambda: nn.Layer()(X), "must define forward"),
        (lambda: NoShape()(X), r"NoShape\.build"),
        (lambda: Scale()(X, gain=2), "unexpected keyword argument 'gain'"),
        (lambda: Reducing()(nn.Input(3)), "batch on axis 0"),
    ):
        with pytest.raises(lm.LamellaError, match=message):
            mistake()


@pytest.mark.parametrize("planned", [False, True])
def test_a_wrong_shape_rule_lets_no_label_past_the_logits(planned):
    class Boasting(nn.Layer):
        plannable = planned

        def output_shape(self, shape):
            return (1000,)

        def forward(self, x):
            return x

    trainer = lm.Trainer(nn.Sequential(nn.Input(3), Boasting()), "cross_entropy")
    with pytest.raises(lm.LamellaError, match=r"'boasting_1' should have shape \(6, 1000\)"):
        trainer.step(X, [999] * 6)


def test_sublayers_in_a_set_are_refused_and_not_overlooked():
    layer = Stack()
    layer.extra = {nn.Dense(3)}
    with pytest.raises(lm.LamellaError, match="extra is a set"):
        layer(X)


def test_the_config_of_a_subclass_fits_its_own_constructor():
    class Light(nn.Dropout):
        def __init__(self, level):
            super().__init__()
            self.p = level / 10

    changed = nn.Dropout()
    changed.p = 0.2
    assert (Light(2).config(), changed.config()) == ({"level": 2}, {"p": 0.2})


def test_a_users_own_error_is_left_as_it_is():
    class Faulty(nn.Layer):
        def forward(self, x):
            return len(5)

    with pytest.raises(TypeError) as raised:
        Faulty()(X)
    assert not isinstance(raised.value, lm.LamellaError)


def test_a_layer_may_have_a_label_and_facts_of_its_own():
    layer = Scale()
    layer._label = layer._facts = "mine"
    layer(X)
    assert "gain" in layer.summary()
    with pytest.raises(lm.LamellaError, match="layer Scale"):
        layer(X[:, :2])
