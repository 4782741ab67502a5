"""Mistaken arguments: each gives a result or a LamellaError, and never another exception."""

import inspect
import operator
from functools import partial

import numpy as np
import pytest
from support import normal, trainable

import lamella as lm
from lamella import nn, ops

IMAGE, SEQUENCE, TABLE = normal(2, 2, 5, 5), normal(2, 4, 3), normal(2, 3)


def odd_values():
    closed = trainable(1)
    closed.close()
    return [
        *(None, True, -1, 0, 3, 2**63, 10**400, 1.5, 1e300, np.nan, np.inf, 1j),
        *("", "same", b"x", object(), dict, ..., slice("a"), {}, {"a": 1}, {1}),
        *((), [], [None], [[]], (1, 2, 3), (-1, -1), [[1], [2, 3]], ((1, 2, 3),), ["a"], [1] * 70),
        *(np.array(2), np.array([1, 2]), np.zeros((2, 0, 5, 5)), np.zeros((0, 3)), np.array(["a"])),
        *(np.ones((2, 3), bool), np.ma.masked_all(3), lm.Variable([1, 0], dtype=int), closed),
        *(trainable(2), nn.Input(3), nn.ReLU()),
    ]


def variable():
    return trainable(TABLE)


def model():
    return nn.Sequential(nn.Input(3), nn.Dense(3))


def method(make, name):
    return lambda *args, **kwargs: operator.attrgetter(name)(make())(*args, **kwargs)


def then_read(name):
    """A method that changes a Variable, whose effect may show only at the next read."""

    def change(*args, **kwargs):
        v = variable()
        operator.attrgetter(name)(v)(*args, **kwargs)
        return v * 1

    return change


def through_layer(kind, batch=IMAGE):
    def run(*args, **kwargs):
        source = nn.Input(batch.shape[1:])
        net = nn.Model(source, kind(*args, **kwargs)(source))
        net.summary()
        return net(batch, training=True)

    return run


def through_optimizer(kind):
    def run(*args, **kwargs):
        w = variable()
        w.backward()
        kind(*args, **kwargs).step([w])

    return run


def backprop(delta, batch_size):
    merging = nn.RnnToFeedForward()
    merging(SEQUENCE)
    return merging.backprop(delta, batch_size)


def keywords(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return [p.name for p in parameters if p.default is not p.empty]


OP_ARGUMENTS = {
    **dict.fromkeys(("conv", "conv_transpose"), (IMAGE, normal(2, 2, 3, 3))),
    **dict.fromkeys(("max_pool", "avg_pool"), (IMAGE, 2)),
    **dict.fromkeys(("atan2", "maximum", "minimum", "dense", "mse"), (TABLE, TABLE)),
    **dict.fromkeys(("concat", "stack"), ([TABLE, TABLE],)),
    **dict.fromkeys(("pad", "crop", "upsample", "group_norm", "prelu"), (IMAGE, 2)),
    "embedding": ([0, 1], TABLE),
    "attention": (np.ones((2, 2, 3, 4), "float32"),) * 3,
    "einsum": ("ij,kj", TABLE, TABLE),
    **dict.fromkeys(("normal", "uniform"), ((2, 3),)),
    **dict.fromkeys(("roll", "top_k"), (TABLE, 2)),
    **dict.fromkeys(("segment_sum", "segment_mean", "segment_max"), (TABLE, [1, 0], 2)),
    "take_along_axis": (TABLE, [[0], [2]]),
    **{
        name: (normal(2, 3, 4), normal(2 * gates, 3), normal(2 * gates, 2))
        for name, gates in (("rnn", 1), ("gru", 3), ("lstm", 4))
    },
    "matmul": (TABLE, TABLE.T),
    "where": (TABLE > 0, TABLE, TABLE),
    "broadcast_to": (TABLE, (2, 2, 3)),
    "cross_entropy": (TABLE, [0, 2]),
    **dict.fromkeys(("binary_cross_entropy", "soft_cross_entropy"), (TABLE, TABLE > 0)),
    **dict.fromkeys(("mae", "huber", "binary_dice"), (TABLE, TABLE > 0)),
    **dict.fromkeys(("dice", "dice_cross_entropy"), (TABLE, [0, 2])),
}
WINDOW = ("stride", "padding", "name")
LAYERS = {
    nn.Conv: ((2, 3), keywords(nn.Conv.__init__)),
    nn.ConvTranspose: ((2, 3), [*keywords(nn.Conv.__init__), "output_padding"]),
    nn.Dense: ((2,), ["bias", "init"]),
    nn.BatchNorm: ((), keywords(nn.BatchNorm.__init__)),
    nn.MaxPool: ((2,), [*WINDOW, "ceil_mode"]),
    nn.AvgPool: ((2,), [*WINDOW, "count_padding"]),
    nn.Dropout: ((0.5,), []),
    nn.Concat: ((1,), []),
    **{
        kind: (arguments, keywords(kind.__init__))
        for arguments, kinds in {
            (): (
                *(nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.Abs, nn.HardSigmoid, nn.Clip),
                *(nn.Softmax, nn.LayerNorm, nn.LocalResponseNorm, nn.Affine, nn.ChannelDropout),
                *(nn.Multiply, nn.Log),
            ),
            (2,): (nn.Pad, nn.Crop, nn.Slice, nn.GroupNorm, nn.Power),
            ("max",): (nn.Reduce,),
        }.items()
        for kind in kinds
    },
    nn.Upsample: ((2,), ["mode", "size", "align_corners"]),
    **dict.fromkeys(
        (nn.ReLU, nn.Flatten, nn.Add, nn.GlobalAvgPool, nn.GlobalMaxPool), ((), ["name"])
    ),
}
SEQUENCE_LAYERS = {
    **dict.fromkeys((nn.RNN, nn.LSTM, nn.GRU), (2,)),
    nn.Bidirectional: (nn.GRU(2),),
    **dict.fromkeys((nn.TimeDistributed, nn.Composable), (nn.Flatten(),)),
    nn.LastStep: (),
    nn.Reshape: ((3, -1),),
    nn.Permute: ((2, 1),),
    nn.RnnToCnn: ((1, 2, 2),),
    nn.FeedForwardToCnn: ((4, 3),),
}
REDUCTIONS = ("sum", "mean", "var", "std", "max", "min", "argmax", "argmin")
OPERATORS = ("add", "rsub", "mul", "truediv", "pow", "rpow", "matmul", "lt", "eq", "and")

#: A function, positional arguments that are right, and the names of its options.
CALLS = {
    **{
        name: (getattr(ops, name), arguments, keywords(getattr(ops, name), len(arguments)))
        for name in ops.__all__
        for arguments in [OP_ARGUMENTS.get(name, (IMAGE,))]
    },
    **{kind.__name__: (through_layer(kind), *rest) for kind, rest in LAYERS.items()},
    **{
        f"{kind.__name__} call": (
            method(partial(kind, *args), "__call__"),
            (IMAGE,),
            ["training", "mask"],
        )
        for kind, (args, _) in LAYERS.items()
    },
    **{name: (method(variable, name), (), ["axis", "keepdims", "ddof"]) for name in REDUCTIONS},
    **{f"__{name}__": (method(variable, f"__{name}__"), (normal(3),), []) for name in OPERATORS},
    **{
        name: (method(variable, name), (-1,), [])
        for name in ("view", "reshape", "size_from", "__getitem__")
    },
    **{
        kind.__name__: (through_layer(kind, SEQUENCE), args, keywords(kind.__init__, 1 + len(args)))
        for kind, args in SEQUENCE_LAYERS.items()
    },
    **{
        f"model {name}": (method(model, name), args, options)
        for name, args, options in (
            ("replace", ("dense_1", nn.ReLU()), ["reinitialize"]),
            ("remove", ("dense_1",), ["reinitialize"]),
            ("cut", ("dense_1",), []),
            ("parents_of", ("dense_1",), []),
            ("children_of", ("dense_1",), []),
            ("__contains__", ("dense_1",), []),
            ("replace_weights", (model(),), []),
            ("share_weights", (model(),), []),
            ("watch", (), ["keep"]),
            ("to", ("cpu",), []),
        )
    },
    "insert": (lambda layer, name: model().insert(layer, after=name), (nn.ReLU(), "dense_1"), []),
    "from_edges": (nn.Model.from_edges, (nn.Input(3, name="x"), {nn.ReLU(): "x"}), ["outputs"]),
    "hint": (lambda hint: nn.Dense(None)(nn.Input(3), hint=hint), (nn.Input(2),), []),
    "masked predict": (
        lambda mask: nn.Sequential(nn.GRU(2)).predict(SEQUENCE, mask=mask),
        (TABLE > 0,),
        [],
    ),
    "backprop": (backprop, (normal(6, 4), 2), []),
    "output_type": (nn.Flatten().output_type, (nn.Input(3),), []),
    "Mask": (nn.Mask, (TABLE > 0, "active"), []),
    "Workspace": (lm.Workspace, ("step",), ["holds"]),
    "Upsample to a size": (lambda size: through_layer(nn.Upsample)(size=size), (3,), []),
    "Embedding": (lambda ids, *a, **k: nn.Embedding(*a, **k)(ids), ([0, 1], 2, 3), ["init"]),
    "transpose": (method(variable, "transpose"), (1, 0), []),
    "astype": (method(variable, "astype"), (int,), []),
    "backward": (method(variable, "backward"), (TABLE,), ["wrt"]),
    "resize": (then_read("resize"), (6, True), []),
    "assign": (then_read("assign"), (TABLE,), []),
    "fill": (then_read("data.fill"), (1,), []),
    "read": (then_read("data.read"), (lm.Context(),), []),
    "write": (then_read("data.write"), (lm.Context(),), ["write_only"]),
    "Variable": (lm.Variable, (TABLE,), ["requires_grad", "dtype"]),
    "Variable of a shape": (lambda shape: lm.Variable(shape=shape), (3,), []),
    "Context": (lm.Context, ("cpu", "float32"), []),
    "constant": (lm.constant, (TABLE,), []),
    "lazy": (lambda value: lm.lazy(lambda: value) + 1, (TABLE,), []),
    "seed": (lm.seed, (1,), []),
    "lm.backward": (lm.backward, ([variable()], [1]), ["wrt"]),
    "lm.grad": (lm.grad, (variable(), variable()), ["deltas"]),
    "gradcheck": (
        lambda x, **options: lm.gradcheck(ops.sin, x, **options),
        (1.0,),
        keywords(lm.gradcheck),
    ),
    "custom_op": (
        lambda y, dx: lm.custom_op(lambda x: y, lambda *_: dx)(variable()),
        (TABLE, TABLE),
        [],
    ),
    "Input": (nn.Input, ((3, 4),), ["kind", "channels_last", "name"]),
    "Model": (nn.Model, (nn.Input(3),) * 2, ["name"]),
    "Sequential": (nn.Sequential, (nn.Input(3), nn.ReLU()), ["name"]),
    "model call": (method(model, "__call__"), (TABLE,), ["training"]),
    "model item": (method(model, "__getitem__"), (0,), []),
    "predict": (method(model, "predict"), (TABLE,), ["raw", "batch_size", "device"]),
    "unbuilt predict": (method(lambda: nn.Sequential(nn.Dense(2)), "predict"), (TABLE,), []),
    "load_state": (method(model, "load_state"), (model().state(),), []),
    "model astype": (method(model, "astype"), ("float64",), []),
    "SGD": (through_optimizer(lm.optim.SGD), (0.1,), ["momentum"]),
    "Adam": (through_optimizer(lm.optim.Adam), (0.1,), ["betas", "eps"]),
    "RMSprop": (through_optimizer(lm.optim.RMSprop), (0.1,), ["rho", "l2", "clip_norm"]),
    "optimizer step": (lm.optim.Adam().step, ([variable()],), []),
    "zero_grad": (lm.optim.Adam().zero_grad, ([variable()],), []),
    "trainer step": (
        method(lambda: lm.Trainer(model(), "mse"), "step"),
        (TABLE, TABLE),
        ["weights"],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_odd_values_in_each_position(name):
    function, arguments, options = CALLS[name]
    function(*arguments)
    escaped = []
    for place in (*range(len(arguments)), *options):
        for value in odd_values():
            changed = [value if slot == place else given for slot, given in enumerate(arguments)]
            try:
                result = function(*changed, **{place: value} if place in options else {})
                if isinstance(result, lm.Variable) and result.requires_grad:
                    result.backward()
            except lm.LamellaError:
                pass
            except Exception as error:
                escaped.append(f"{place}={value!r:.40}: {error!r:.150}")
    assert not escaped, "\n".join(escaped)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Conv(3, 16, 3), r"the form is Conv\(channels, kernel, \*, stride=1"),
        (lambda: nn.Dense(), r"Dense\(features"),
        (lambda: nn.BatchNorm(16), r"BatchNorm\(\*, axis=1"),
        (lambda: nn.AvgPool(2, strides=2), "'strides'"),
        (lambda: nn.Input(1, 28, 28), r"Input\(shape"),
        (lambda: nn.Input((None, 28)), "leave the batch axis out"),
        (lambda: nn.Conv(8, 3.0), "kernel must be an integer, got 3.0"),
        (lambda: nn.Conv(8, 3, padding="SAME"), "one of 'same'"),
        (lambda: nn.Conv(8, 3, padding=-1), "padding must be at least 0"),
        (lambda: nn.Conv(8, 3, algorithm="fft"), "algorithm must be one of"),
        (lambda: nn.Dense(2, init=np.nan)(TABLE), "finite in float32"),
        (lambda: nn.Dropout(1.5), "at most 1"),
        (lambda: nn.Dropout()(TABLE, training="no"), "training must be True or False"),
        (lambda: nn.BatchNorm()(TABLE, mask=[1, 1, 1]), r"mask.*\(2,\), got \(3,\)"),
        (lambda: ops.conv(IMAGE, normal(4, 3, 3, 3)), "want 3 input channels, got 2"),
        (lambda: ops.conv(IMAGE, normal(4, 2, 3, 3), normal(3)), r"bias of shape \(4,\)"),
        (lambda: ops.conv_transpose(IMAGE, normal(2, 2, 3, 3), output_padding=1), "less than"),
        (lambda: ops.conv(IMAGE, normal(2, 2, 3, 3), padding=2**28), "allocate|too large"),
        (lambda: variable() + normal(2), r"\(2, 3\) and \(2,\)"),
        (lambda: variable() @ TABLE, "3 columns against 2 rows"),
        (lambda: variable()[2], "index 2 is out of range"),
        (lambda: variable().sum(2), "axis 2 is out of range"),
        (lambda: variable().resize(4, force="no"), "force must be True or False"),
        (lambda: float(variable()), "one element"),
        (lambda: lm.Variable([1j]), "real numbers"),
        (lambda: lm.Context("tpu"), "device must be one of 'cpu'"),
        (lambda: model().astype(None), "None is not a dtype"),
        (lambda: lm.gradcheck(TABLE), "a function first"),
        (lambda: lm.optim.Adam(model().parameters()), "learning rate must be a number"),
        (lambda: lm.optim.SGD(0.1).step(model()), r"model\.parameters\(\)"),
    ],
)
def test_the_message_names_the_cause(mistake, message):
    with pytest.raises(lm.LamellaError, match=message):
        mistake()
