"""Deeplearning4j's files: golden ones, and ones built here with their answers in NumPy.

tests/pytorch/test_dl4j_layers.py has the layers with windows, and the recurrent ones.
"""

import itertools
import struct

import numpy as np
import pytest
from foreign_files import (
    assert_trains_and_saves,
    before,
    golden,
    graph,
    layer,
    listed,
    load_dl4j,
    nd4j,
    normalizer,
    through_onnx,
    typed,
)
from onnx_support import assert_agree
from support import normal

import lamella as lm
from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats.dl4j.nd4j import DataStream

ANSWERED = ["birnn_graph_beta6", "cnn_mixed_beta6", "conv_upsample_alpha", "lstm_pool", "mlp_moon"]
UNANSWERED = {"batchnorm_graph_beta7": (4, 3, 3, 3), "graves_lstm_071": (2, 3, 5)}
W, B = normal(3, 2), normal(2)
DENSE = layer("DenseLayer", nin=3, nout=2)
NOTHING = layer("ActivationLayer")
IMAGE = {"numChannels": 2, "inputHeight": 3, "inputWidth": 4}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.fixture
def load(tmp_path):
    return lambda *parts, **options: load_dl4j(tmp_path, *parts, **options)


def golden_case(name):
    model = lm.load(golden("dl4j", name, "model.zip"))
    if name in UNANSWERED:
        x = normal(*UNANSWERED[name])
        return model, x, model.predict(x)
    with np.load(golden("dl4j", name, "cases.npz")) as arrays:
        return model, arrays["x"], arrays["y"]


@pytest.mark.parametrize("name", ANSWERED)
def test_golden_models_answer_train_and_save(name, tmp_path):
    model, x, y = golden_case(name)
    assert_agree(model.predict(x), y)
    assert_trains_and_saves(model, x, tmp_path)


@pytest.mark.parametrize("name", [*ANSWERED, *UNANSWERED])
def test_golden_models_answer_as_onnx(name, tmp_path):
    model, x, y = golden_case(name)
    assert_agree(through_onnx(model, x, tmp_path), y)


def test_the_trained_graph_plays_legal_moves(tmp_path):
    boards = np.array(list(itertools.product((0, 1, 2), repeat=9))).reshape(-1, 3, 3)
    stones = np.stack([boards == 1, boards == 2], 1)
    lines = [stones, stones.swapaxes(2, 3)]
    lines += [item.diagonal(0, 2, 3)[:, :, None] for item in (stones, stones[..., ::-1])]
    won = np.concatenate(lines, 2).all(3).any((1, 2))
    lead = stones[:, 0].sum((1, 2)) - stones[:, 1].sum((1, 2))
    playing = ~won & np.isin(lead, (0, 1)) & (boards == 0).any((1, 2))
    side = np.broadcast_to((1 - 2 * lead)[:, None, None, None], (len(boards), 1, 3, 3))
    x = np.concatenate([side, stones], 1)[playing].astype("f4")
    model = lm.load(golden("dl4j", "batchnorm_graph_beta7", "model.zip"))
    chosen = boards[playing].reshape(-1, 9)[range(len(x)), model.predict(x).argmax(1)]
    assert len(x) == 4520
    assert (chosen == 0).mean() >= 0.999
    assert_trains_and_saves(model, x[:64], tmp_path)


def test_the_oldest_golden_file_has_its_numbers_in_place(tmp_path):
    model = lm.load(golden("dl4j", "graves_lstm_071", "model.zip"))
    stored = np.sort(np.concatenate([weight.numpy().ravel() for weight in model.parameters()]))
    assert_agree(stored, np.arange(1, 478))
    assert model["layer2"].bias.numpy().tolist() == [473, 474, 475, 476, 477]
    assert [item.p for item in model.layers if isinstance(item, nn.Dropout)] == [0.4] * 3


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (typed("ActivationLReLU", alpha=0.3), lambda x: np.maximum(x, 0.3 * x)),
        (typed("ActivationReLU", max=0.5, negativeSlope=0.1), lambda x: np.clip(x, x / 10, 0.5)),
        (typed("ActivationELU", alpha=2.0), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (typed("ActivationGELU", precise=False), lambda x: x * sigmoid(1.702 * x)),
        (typed("ActivationHardSigmoid"), lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
        (typed("ActivationRectifiedTanh"), lambda x: np.maximum(np.tanh(x), 0)),
        (typed("ActivationSwish"), lambda x: x * sigmoid(x)),
        (typed("ActivationCube"), lambda x: x**3),
        ({"HardTanh": {}}, lambda x: np.clip(x, -1, 1)),
        ({"LReLU": {"alpha": 0.2}}, lambda x: np.maximum(x, 0.2 * x)),
        ({"SoftPlus": {}}, lambda x: np.log1p(np.exp(x))),
        ("softsign", lambda x: x / (1 + abs(x))),
        ("leakyrelu", lambda x: np.maximum(x, 0.01 * x)),
        ("softmax", softmax),
    ],
)
def test_activations_of_every_release(function, expected, load):
    key = "activationFunction" if isinstance(function, str) else "activationFn"
    model, x = load(listed({"dense": {"nin": 3, "nout": 2, key: function}}), W.T, B), normal(20, 3)
    assert_agree(model.predict(x), expected(x @ W + B))


def test_feed_forward_layers(load):
    x, gain, shift = normal(5, 3), normal(2, seed=1), normal(2, seed=2)
    z = x @ W
    normed = (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True)
    product = layer("ElementWiseMultiplicationLayer", "TanH", nin=2, nout=2)
    for layers, parameters, expected in [
        ([DENSE | {"hasBias": False}], [W.T], z),
        ([DENSE | {"hasLayerNorm": True}], [W.T, B, gain], normed * gain + B),
        (
            [layer("AutoEncoder", nin=3, nout=2), product],
            [W.T, B, x[0], gain, shift],
            np.tanh((z + B) * gain + shift),
        ),
        (
            [DENSE, layer("DropoutLayer", "Sigmoid", idropout=typed("Dropout", p=0.5))],
            [W.T, B],
            z + B,
        ),
        ([DENSE, typed("MaskLayer"), layer("LossLayer", "Softmax")], [W.T, B], softmax(z + B)),
        ([DENSE, typed("RepeatVector", n=4)], [W.T, B], np.stack([z + B] * 4, 2)),
    ]:
        assert_agree(load(listed(*layers), *parameters).predict(x), expected)


def test_embeddings(load):
    ids = np.array([[2, 0, 1, 1], [1, 2, 0, 2]], "f4")
    model = load(listed(layer("EmbeddingLayer", "TanH", nin=3, nout=2)), W.T, B)
    assert_agree(model.predict(ids[:, :1]), np.tanh(W[[2, 1]] + B))
    network = listed(layer("EmbeddingSequenceLayer", nin=3, nout=2, hasBias=False))
    expected = W[ids.astype(int)].swapaxes(1, 2)
    assert_agree(load(network, W.T).predict(ids[:, None]), expected)
    assert_agree(load(network, W.T, input_shape=(4,)).predict(ids), expected)


@pytest.mark.parametrize(("locked", "logarithm"), [(False, False), (False, True), (True, True)])
def test_batch_norm(locked, logarithm, load):
    (gamma, beta, mean, last), x = abs(normal(4, 3)) + 0.1, normal(2, 4, 5, 3)
    norm = layer("BatchNormalization", "Sigmoid", nin=3, nout=3, eps=0.1, cnn2DFormat="NHWC")
    norm |= {"lockGammaBeta": locked, "useLogStd": logarithm, "gamma": 2.0, "beta": 0.5}
    network = listed(norm, typed("Upsampling2D", size=[1, 1], format="NHWC"))
    model = load(network, *([] if locked else [gamma, beta]), mean, last)
    unit = (x - mean) / np.sqrt((10 ** (2 * last) if logarithm else last) + 0.1)
    assert_agree(model.predict(x), unit * 2 + 0.5 if locked else unit * gamma + beta)
    assert len(model.trainable_parameters()) == (0 if locked else 2)


def test_prelu(load):
    x, slopes = normal(2, 2, 3, 4), normal(2, 1, 4)
    network = listed(layer("PReLULayer", inputShape=[2, 1, 4], sharedAxes=[2]))
    model = load(network, slopes.ravel("F"), input_shape=(2, 3, 4))
    assert_agree(model.predict(x), np.where(x > 0, x, x * slopes))


@pytest.mark.parametrize(
    ("preprocessor", "shape", "expected"),
    [
        (before("CnnToFeedForward", **IMAGE), (2, 3, 4), lambda x: x.reshape(5, -1)),
        (before("CnnToFeedForward", **IMAGE, format="NHWC"), (3, 4, 2), lambda x: x.reshape(5, -1)),
        (
            before("TensorFlowCnnToFeedForward", **IMAGE),
            (2, 3, 4),
            lambda x: np.moveaxis(x, 1, 3).reshape(5, -1),
        ),
        ({"feedForwardToCnn": IMAGE}, (24,), lambda x: x.reshape(5, 2, 3, 4)),
        (
            before("Cnn3DToFeedForward", **IMAGE, inputDepth=6, ncdhw=False),
            (6, 3, 4, 2),
            lambda x: x.reshape(5, -1),
        ),
        (
            before("FeedForwardToCnn3D", **IMAGE, inputDepth=6, ncdhw=True),
            (144,),
            lambda x: x.reshape(5, 2, 6, 3, 4),
        ),
        (
            before("FeedForwardToCnn3D", **IMAGE, inputDepth=6, ncdhw=False),
            (144,),
            lambda x: x.reshape(5, 6, 3, 4, 2),
        ),
        (before("KerasFlattenRnn", depth=3, tsLength=4), (3, 4), lambda x: x.reshape(5, -1)),
        (
            before(
                "Reshape", inputShape=[0, 12], targetShape=[0, 3, 4], hasMiniBatchDimension=True
            ),
            (12,),
            lambda x: x.reshape(5, 3, 4),
        ),
        (
            before(
                "ComposableInput",
                inputPreProcessors=[
                    before("Reshape", inputShape=[24], targetShape=[2, 3, 4]),
                    before("Permute", permutationIndices=[2, 3, 1]),
                ],
            ),
            (24,),
            lambda x: x.reshape(5, 2, 3, 4).transpose(0, 2, 3, 1),
        ),
    ],
)
def test_preprocessors_tell_the_input_and_rearrange_it(preprocessor, shape, expected, load):
    model, x = load(listed(NOTHING, preprocessors={"0": preprocessor})), normal(5, *shape)
    assert model.input_shapes == (shape,)
    assert_agree(model.predict(x), expected(x))
    if "eedForwardToCnn" in str(preprocessor):
        assert_agree(model.predict(expected(x)), expected(x))


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_layers_on_merged_steps(layout, load):
    def arranged(steps_first):
        return steps_first if layout == "NWC" else steps_first.swapaxes(1, 2)

    x, form = normal(2, 5, 3), {"rnnDataFormat": layout}
    around = {"0": before("RnnToFeedForward", **form), "1": before("FeedForwardToRnn", **form)}
    for network in (
        listed(DENSE, NOTHING, preprocessors=around),
        listed(typed("TimeDistributed", underlying=DENSE, **form)),
        listed(layer("RnnOutputLayer", nin=3, nout=2, **form)),
    ):
        assert_agree(load(network, W.T, B).predict(arranged(x)), arranged(x @ W + B))

    x, pooled = normal(2, 5, 24), IMAGE | {"inputWidth": 2}
    around = {"0": before("RnnToCnn", **IMAGE, **form), "1": before("CnnToRnn", **pooled, **form)}
    pool = typed("SubsamplingLayer", kernelSize=[1, 2], stride=[1, 2], poolingType="MAX")
    model = load(listed(pool, NOTHING, preprocessors=around))
    assert_agree(model.predict(arranged(x)), arranged(x.reshape(2, 5, 12, 2).max(3)))


def test_a_channels_last_image_may_have_any_size_that_fits(load):
    form = {"cnn2dDataFormat": "NHWC"}
    pool = typed("SubsamplingLayer", kernelSize=[2, 2], stride=[2, 2], poolingType="MAX", **form)
    flatten = before("CnnToFeedForward", **IMAGE, format="NHWC")
    model, x = load(listed(pool, NOTHING, preprocessors={"1": flatten})), normal(2, 7, 9, 2)
    assert model.input_shapes == ((6, 8, 2),)
    expected = x[:, :6, :8].reshape(2, 3, 2, 4, 2, 2).max((2, 4)).reshape(2, 24)
    assert_agree(model.predict(x), expected)


def test_a_final_softmax_keeps_its_classes_on_axis_1_and_a_sigmoid_its_layout(load):
    x = normal(2, 5, 3)
    for name, expected in (
        ("Softmax", softmax((x @ W + B).swapaxes(1, 2))),
        ("Sigmoid", sigmoid(x @ W + B)),
    ):
        model = load(
            listed(layer("RnnOutputLayer", name, nin=3, nout=2, rnnDataFormat="NWC")), W.T, B
        )
        assert model.output_activation == name.lower()
        assert_agree(model.predict(x), expected)


@pytest.mark.parametrize(
    "preprocessors",
    [{"2": before("CnnToFeedForward", numChannels=1, inputHeight=3, inputWidth=3)}, {}],
)
def test_the_input_size_follows_from_the_flatten(preprocessors, load, tmp_path):
    convolution = layer("ConvolutionLayer", nin=1, nout=1, kernelSize=[1, 1], hasBias=False)
    pool = typed("SubsamplingLayer", kernelSize=[4, 4], stride=[4, 4], poolingType="MAX")
    network = listed(convolution, pool, DENSE | {"nin": 9}, preprocessors=preprocessors)
    model = load(network, [1], normal(9, 2).T, B)
    assert model.input_shapes == ((1, 12, 12),)
    x = normal(2, 1, 15, 13)  # The strides allow this size too, so DL4J would take it.
    pooled = x[:, 0, :12, :12].reshape(2, 3, 4, 3, 4).max((2, 4)).reshape(2, 9)
    lm.save(model, tmp_path / "copy.lamella")
    for item in (model, lm.load(tmp_path / "copy.lamella")):
        assert_agree(item.predict(x), pooled @ normal(9, 2) + B)
    assert_agree(through_onnx(model, x, tmp_path), pooled @ normal(9, 2) + B)


@pytest.mark.parametrize(
    ("vertex", "expected"),
    [
        (typed("MergeVertex"), lambda a, b: np.concatenate([a, b], 1)),
        (typed("MergeVertex", mergeAxis=2), lambda a, b: np.concatenate([a, b], 2)),
        (typed("ElementWiseVertex", op="Add"), np.add),
        (typed("ElementWiseVertex", op="Subtract"), np.subtract),
        (typed("ElementWiseVertex", op="Product"), np.multiply),
        (typed("ElementWiseVertex", op="Average"), lambda a, b: (a + b) / 2),
        (typed("ElementWiseVertex", op="Max"), np.maximum),
    ],
)
@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_vertices_with_two_inputs(vertex, expected, layout, load):
    step = layer("RnnOutputLayer", nin=3, nout=3, hasBias=False, rnnDataFormat=layout)
    network = graph(["a", "b"], ["y"], y=(vertex, "p", "q"), p=(step, "a"), q=(step, "b"))
    a, b = normal(2, 3, 3), normal(2, 3, 3, seed=1)
    model = load(network, np.eye(3), 2 * np.eye(3))
    assert_agree(model.predict({"a": a, "b": b}), expected(a, 2 * b))


@pytest.mark.parametrize(
    ("vertex", "expected"),
    [
        (typed("SubsetVertex", **{"from": 1, "to": 2}), lambda x: x[:, 1:3]),
        (typed("ScaleVertex", scaleFactor=3.0), lambda x: 3 * x),
        (typed("ShiftVertex", shiftFactor=3.0), lambda x: 3 + x),
        (typed("L2NormalizeVertex"), lambda x: x / np.sqrt((x**2).sum((1, 2), keepdims=True))),
        (typed("ReshapeVertex", newShape=[-1, 2, 10]), lambda x: x.reshape(2, 2, 10)),
        (
            typed("PreprocessorVertex", preProcessor=before("Permute", permutationIndices=[2, 1])),
            lambda x: x.swapaxes(1, 2),
        ),
        (typed("LastTimeStepVertex", maskArrayInputName="x"), lambda x: x[:, :, -1]),
        (typed("ReverseTimeSeriesVertex"), lambda x: x[:, :, ::-1]),
    ],
)
def test_vertices_with_one_input(vertex, expected, load):
    model, x = load(graph(["x"], ["y"], y=(vertex, "x")), input_shape=(4, 5)), normal(2, 4, 5)
    assert_agree(model.predict(x), expected(x))


def test_a_vector_is_repeated_for_each_step_of_an_input(load):
    last = (typed("LastTimeStepVertex"), "x")
    repeated = (typed("DuplicateToTimeSeriesVertex", inputName="x"), "last")
    model = load(graph(["x"], ["y"], last=last, y=repeated), input_shape=(4, None))
    x = normal(2, 4, 5)
    assert_agree(model.predict(x), np.repeat(x[:, :, -1:], 5, 2))


def test_old_graphs_store_parameters_in_the_order_of_a_java_hash_set(load):
    scale = layer("DenseLayer", nin=1, nout=1, hasBias=False)
    chain = {f"v{n}": (NOTHING, f"v{n - 1}" if n > 2 else "v1") for n in range(2, 16)}
    # Vertex 16 falls into bucket 0, and so comes before vertex 1.
    network = graph(["x"], ["v15", "v16"], v1=(scale, "x"), **chain, v16=(scale, "x"))
    answers = load(network, [2], [3]).predict(np.ones((1, 1)))
    assert (answers["v16"].item(), answers["v15"].item()) == (2, 3)


@pytest.mark.parametrize(
    "wrapper", [("FrozenLayer", "layer"), ("FrozenLayerWithBackprop", "underlying")]
)
def test_frozen_layers_stay_frozen_and_drop_nothing(wrapper, load):
    inner = layer("DenseLayer", "TanH", nin=3, nout=2, idropout=typed("Dropout", p=0.5))
    network = listed(typed(wrapper[0], **{wrapper[1]: inner}), layer("OutputLayer", nin=2, nout=2))
    model, x = load(network, W.T, B, np.eye(2), B), normal(4, 3)
    assert model.trainable_parameters() == model["layer1"].parameters()
    assert_agree(model(x, training=True).numpy(), np.tanh(x @ W + B) + B)


def test_what_only_training_would_miss_stops_only_training(load):
    noisy = DENSE | {
        "idropout": typed("GaussianNoise", stddev=0.1),
        "constraints": [typed("MaxNorm")],
    }
    model, x = load(listed(noisy), W.T, B), normal(4, 3)
    assert_agree(model.predict(x), x @ W + B)
    with pytest.raises(lm.LamellaError, match=r"ignore=\['GaussianNoise', 'constraints'\]"):
        lm.Trainer(model, "mse").step(x, x @ W)
    model = load(listed(noisy), W.T, B, ignore=["GaussianNoise", "constraints"])
    assert_agree(lm.Trainer(model, "mse").step(x, x @ W), np.square(B).mean())


def test_normalizers_let_the_model_take_raw_values(load, tmp_path):
    x, low, high = 100 + normal(4, 3), np.array([97.0, 98, 99]), np.array([102.0, 104, 106])
    pair, labels = nd4j(low) + nd4j(high), nd4j([1, 2]) + nd4j([3, 5])
    bounds, spread = struct.pack(">dd", -1, 1), 2 * (x - low) / (high - low) - 1
    for content, inputs, undo in [
        (normalizer("STANDARDIZE", b"\0", pair), (x - low) / high, None),
        (
            normalizer("STANDARDIZE", b"\1", pair, labels),
            (x - low) / high,
            lambda y: y * [3, 5] + [1, 2],
        ),
        (
            normalizer("MIN_MAX", b"\1", bounds, pair, labels),
            spread,
            lambda y: (y + 1) / 2 * [2, 3] + [1, 2],
        ),
        (normalizer("MULTI_MIN_MAX", b"\0", struct.pack(">ii", 1, -1), bounds, pair), spread, None),
        (normalizer("IMAGE_MIN_MAX", bounds, struct.pack(">d", 255)), x / 255 * 2 - 1, None),
    ]:
        expected = (undo or np.asarray)(inputs @ W + B)
        model = load(listed(DENSE), W.T, B, extra={"normalizer.bin": content})
        assert_agree(model.predict(x), expected)
        assert_trains_and_saves(model, x, tmp_path)
        (tmp_path / "beside.bin").write_bytes(content)
        model = load(listed(DENSE), W.T, B, normalizer=tmp_path / "beside.bin")
        assert_agree(model.predict(x), expected)
    model = load(listed(DENSE), W.T, B, extra={"normalizer.bin": content}, normalizer=False)
    assert_agree(model.predict(x), x @ W + B)


def test_a_flat_input_takes_images_behind_a_normalizer_too(load, tmp_path):
    mean, x = normal(24), normal(4, 2, 3, 4)
    extra = {"normalizer.bin": normalizer("STANDARDIZE", b"\0", nd4j(mean), nd4j(np.ones(24)))}
    layers = layer("ActivationLayer"), layer("DenseLayer", nin=24, nout=2)
    network = listed(*layers, preprocessors={"0": before("FeedForwardToCnn", **IMAGE)})
    model = load(network, weight := normal(2, 24), B, extra=extra)
    assert_agree(model.predict(x), (x.reshape(4, 24) - mean) @ weight.T + B)
    assert_agree(through_onnx(model, x.reshape(4, 24), tmp_path), model.predict(x))
    assert_trains_and_saves(model, x, tmp_path)


def test_java_objects_are_never_read(load):
    serialized = b"\xac\xed\0\5sr"
    extra = dict.fromkeys(("updater.bin", "preprocessor.bin", "objects/labels"), serialized)
    with pytest.raises(FormatError, match="preprocessor.bin.*normalizer=False"):
        load(listed(DENSE), W.T, B, extra=extra)
    assert load(listed(DENSE), W.T, B, extra=extra, normalizer=False).input_shapes == ((3,),)
    for content in (serialized, normalizer("CUSTOM")):
        with pytest.raises(FormatError, match="normalizer=False"):
            load(listed(DENSE), W.T, B, extra={"normalizer.bin": content})


@pytest.mark.parametrize("dtype", ["FLOAT", "DOUBLE", "HALF", "INT"])
@pytest.mark.parametrize("old", [False, True])
def test_arrays_go_by_their_strides(dtype, old):
    content = nd4j(np.arange(6).reshape(2, 3), dtype, old, strides=[1, 2])
    assert DataStream("it", content).array().tolist() == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("strides", [[3, 2], [-3, 1], [2**40, 1]])
def test_strides_must_stay_inside_the_numbers(strides):
    with pytest.raises(FormatError, match="too few for shape"):
        DataStream("it", nd4j(np.ones((2, 3)), strides=strides)).array()


def test_unknown_options_pass_only_if_they_are_about_training_or_are_vouched_for(load):
    harmless = {"gainInitFn": "ONES", "mkldnnAllowFallback": True, "gainUpdater": {"rate": 1}}
    x = normal(4, 3)
    assert_agree(load(listed(DENSE | harmless), W.T, B).predict(x), x @ W + B)
    network = listed(DENSE | {"initialState": 1, "note": "mine"})
    with pytest.raises(FormatError, match=r"pass ignore=\['initialState'\]"):
        load(network, W.T, B, ignore="note")
    assert_agree(load(network, W.T, B, ignore=["initialState", "note"]).predict(x), x @ W + B)


def test_one_error_names_all_that_is_unknown(load):
    layers = (
        DENSE,
        typed("SelfAttentionLayer"),
        layer("ActivationLayer", "RationalTanh"),
        NOTHING | {"odd": 1},
    )
    with pytest.raises(FormatError) as caught:
        load(listed(*layers, NOTHING, preprocessors={"4": typed("Mine")}), W.T, B)
    for part in (
        "'layer1' (SelfAttentionLayer)",
        "RationalTanh",
        "options odd",
        "preprocessor Mine",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("network", "count", "message"),
    [
        (listed(DENSE), 7, "has only 7"),
        (listed(DENSE), 9, "8 parameters, but coefficients.bin has 9"),
        (listed(DENSE | {"nout": 2**30}), 8, "has only 8"),
        (listed(DENSE | {"nin": 2**40}), 8, "nin must be at most"),
        (listed(DENSE, DENSE), 16, "must have shape"),
        (listed(NOTHING), 0, "pass input_shape="),
        (listed(DENSE, preprocessors={"3": before("Permute")}), 8, "preprocessors for"),
        (listed(DENSE, typed("RepeatVector", n=2**30)), 8, "the limit is"),
        (graph(["x"], ["a"], a=(DENSE, "b"), b=(DENSE, "a")), 16, "cycle"),
        (graph(["x"], ["a"], a=(DENSE, "b")), 8, "neither an input nor a vertex"),
        ({"confs": [{"layer": 3}]}, 0, "no valid layer"),
        ([], 0, "neither a list network nor a graph"),
    ],
)
def test_inconsistent_files_are_refused(network, count, message, load):
    with pytest.raises(FormatError, match=message):
        load(network, np.ones(count))
