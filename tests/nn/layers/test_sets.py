"""The layers and the nets for sets depend neither on the objects' order nor on the padding."""

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import models, nn
from lamella.cli.config import ModelSection
from lamella.cli.model_building import make_model
from lamella.core.array import Array
from lamella.core.execute import call
from lamella.primitives.neighbours import Neighbours

NETS = {
    "deep_sets": lambda **more: models.deep_sets(5, 3, width=6, depth=2, **more),
    "particle_net": lambda **more: models.particle_net(
        5, 3, coordinates=(1, 2), widths=(4, 5), k=3, **more
    ),
    "particle_transformer": lambda **more: models.particle_transformer(
        5, 3, four_vectors=(0, 1, 2, 3), width=4, heads=2, depth=1, **more
    ),
}
every_net = pytest.mark.parametrize("name", NETS)
LENGTHS = (7, 0, 1, 3, 5)


def padded(sets, length, fill=np.nan, seed=None):
    """With a seed, the objects come in any order, among the padding."""
    x = np.full((len(sets), len(sets[0]), length), fill)
    mask = np.zeros((len(sets), length), bool)
    for sample, objects in enumerate(sets):
        slots = np.random.default_rng(seed).permutation(length) if seed else np.arange(length)
        slots = slots[: objects.shape[1]]
        x[sample][:, slots], mask[sample, slots] = objects, True
    return x, mask


def tied_sets():
    """On a grid, so that many distances are equal, and with one object twice."""
    sets = [normal(5, n, seed=n, dtype=np.float64) for n in LENGTHS]
    for objects in sets:
        objects[1:3] = np.round(objects[1:3])
    sets[0][:, 4] = sets[0][:, 1]
    return sets


def after_training(model, x, y, mask):
    model = model.clone()
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.01))
    losses = [trainer.step(x, y, mask=mask) for _ in range(2)]
    return {"losses": losses, "answers": model.predict(x, mask=mask), **model.state()}


@every_net
def test_order_and_padding_change_nothing(name):
    model, sets, y = NETS[name]().astype("float64"), tied_sets(), normal(5, 3)
    for weight in model.parameters():  # A bias with no gradient would hold only rounding errors.
        weight.assign(weight.numpy() + 0.1)
    first, other = (
        after_training(model, x, y, mask)
        for x, mask in (padded(sets, 7, 0.0), padded(sets, 12, seed=1))
    )
    assert_all_close(other, first, FLOAT64_TOLERANCE)


@every_net
def test_each_object_can_have_its_own_output(name):
    model, sets = NETS[name](per_object=True), tied_sets()
    x, mask = padded(sets, 9, seed=2)
    y = model.predict(x, mask=mask)
    assert_close(y[0][:, mask[0]], model.predict(x[:1, :, mask[0]][..., ::-1])[0, :, ::-1])
    assert not y.transpose(0, 2, 1)[~mask].any()


@every_net
@pytest.mark.parametrize("length", [0, 2])
def test_a_batch_of_empty_sets_trains(name, length):
    model = NETS[name]()
    x, mask = padded(tied_sets(), 7)
    expected = np.tile(model.predict(x, mask=mask)[1], (2, 1))
    x, mask = np.full((2, 5, length), np.nan), np.zeros((2, length), bool)
    assert_close(model.predict(x, mask=mask), expected)
    assert_close(model.predict(x[..., :0]), expected)
    state = after_training(model, x, normal(2, 3), mask)
    assert all(np.isfinite(values).all() for values in state.values())


@pytest.mark.parametrize("pool", [nn.GlobalSumPool, nn.GlobalAvgPool, nn.GlobalMaxPool])
def test_a_length_of_zero_pools_to_zeros(pool):
    assert_equal(pool()(np.zeros((2, 3, 0)), mask=np.zeros((2, 0))), np.zeros((2, 3)))


def test_collections_join_into_one_set():
    jets, muons = (nn.Input((4, None), kind="sequence", name=name) for name in ("jets", "muons"))
    x = nn.Concat(2)([nn.Dense(4)(jets), nn.Dense(4)(muons)])
    x = nn.Attention(2)(x, nn.PairBias(2)(nn.Concat(2)([jets, muons])))
    model = nn.Model([jets, muons], nn.AttentionPool(2)(x))
    sets = {"jets": [normal(4, 3), normal(4, 0)], "muons": [normal(4, 1, seed=1), normal(4, 2)]}
    batch = {name: padded(each, 5, seed=3) for name, each in sets.items()}
    x, mask = ({name: both[part] for name, both in batch.items()} for part in (0, 1))
    for sample, y in enumerate(model.predict(x, mask=mask)):
        assert_close(y, model.predict({name: each[sample][None] for name, each in sets.items()})[0])


def test_a_second_input_takes_the_mask_of_the_objects():
    model = models.particle_transformer(5, 2, four_vectors=True, width=4, heads=2, depth=1)
    x, mask = padded(tied_sets(), 9, seed=4)
    x = {"objects": x, "four_vectors": x[:, :4]}
    assert_equal(
        model(x, mask={"objects": mask}, training=True), model(x, mask=mask, training=True)
    )


@pytest.mark.parametrize("how", ["by hand", "unmasked input", "masked input", "from a model"])
def test_a_bias_follows_its_objects_wherever_the_padding_is(how):
    x, mask = padded([normal(4, 3)], 6, seed=5)
    layer, pairs = nn.Attention(2), nn.PairBias(2)
    real = x[:, :, mask[0]]
    expected = layer(real, pairs(real)).numpy()
    objects, bias = nn.Input((4, None), name="x"), nn.Input((2, None, None), name="bias")
    if how == "by hand":
        y = layer(x, pairs(x, mask=mask), mask=mask).numpy()
    elif how == "from a model":
        y = layer(x, nn.Model(objects, pairs(objects)).predict(x, mask=mask), mask=mask).numpy()
    else:
        given = np.full((1, 2, 6, 6), np.nan)
        given[:, :, mask[0, :, None] & mask[0]] = pairs(real).numpy().reshape(1, 2, 9)
        masks = {"x": mask, "bias": mask if how == "masked input" else None}
        model = nn.Model([objects, bias], layer(objects, bias))
        y = model.predict({"x": x, "bias": given}, mask=masks)
        model({"x": x, "bias": given}, mask=masks).sum().backward()
        assert all(np.isfinite(values).all() for values in model.gradients().values())
    assert_close(y[:, :, mask[0]], expected)


def test_the_pair_bias_is_the_same_after_a_turn_about_the_beam():
    vectors = np.abs(normal(2, 4, 6, dtype=np.float64))
    turned, layer = vectors.copy(), nn.PairBias(3).astype("float64")
    turned[:, 2] = (vectors[:, 2] + 2.5 + np.pi) % (2 * np.pi) - np.pi
    assert_close(layer(turned), layer(vectors), FLOAT64_TOLERANCE)


def test_placeholders_among_the_four_vectors_give_finite_numbers():
    vectors = lm.Variable([[[0, -999, 7e6, 30]] * 4], requires_grad=True)
    bias = nn.PairBias(2)(vectors, training=True)
    (bias * bias).sum().backward()
    assert np.isfinite(bias).all()
    assert np.isfinite(vectors.grad).all()


@pytest.mark.parametrize(("count", "k"), [(1, 2), (5, 8), (37, 6), (300, 3)])
@pytest.mark.parametrize("masked", [False, True])
def test_the_neighbours_are_the_nearest_others(count, k, masked):
    rng = np.random.default_rng(count)
    points, features = np.round(normal(2, count, 3)), np.round(normal(2, count, 4, seed=1))
    features[..., -1] = normal(2, count, seed=2)
    mask = rng.random((2, count)) < (0.7 if masked else 1)
    expected = np.full((2, count, k), -1)
    for sample, own in zip(*np.nonzero(mask), strict=True):
        distances = ((points[sample] - points[sample, own]) ** 2).sum(1).tolist()
        keys = zip(distances, features[sample].tolist(), range(count), strict=True)
        others = [n for *_, n in sorted(keys) if n != own and mask[sample, n]][:k]
        expected[sample, own, : len(others)] = others
    points[~mask] = features[~mask] = np.nan
    for dtype in ("float64", "float32"):
        inputs = [Array.owning(x.astype(dtype)) for x in (points, features)]
        inputs.append(Array.owning(mask) if masked else None)
        assert_equal(call(Neighbours(k), *inputs).read(), expected)
    assert_equal(np.sort(Neighbours(k).expand(*inputs)[0].read()), np.sort(expected))


@pytest.mark.parametrize("name", [*NETS, "vit"])
def test_a_config_can_name_the_net(name):
    size, length = ("classes", 6) if name == "vit" else ("outputs", None)
    section = ModelSection(layers=[{"type": name, size: 3}])
    model = make_model(section, [nn.Input((5, length), kind="sequence")])
    assert model.output_shape((5, 6)) == (3,)


def configured(*before, **options):
    net = {"type": "particle_transformer", "outputs": 2, "width": 4, "heads": 1, "depth": 1}
    lm.seed(0)
    inputs = [nn.Input((4, None), kind="sequence")]
    return make_model(
        ModelSection(layers=[*before, net | options]), inputs, ["q", "eta", "pt", "phi"]
    )


def test_a_config_can_name_the_features_of_the_four_vectors():
    x = normal(2, 4, 3)
    by_name = configured(four_vectors=["pt", "eta", "phi"]).predict(x)
    assert_equal(by_name, configured(four_vectors=[2, 1, 3]).predict(x))
    assert not np.array_equal(by_name, configured(four_vectors=[1, 2, 3]).predict(x))
    configured({"type": "Standardize", "columns": [0]}, four_vectors=["pt", "eta", "phi"])


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 30), (2, 50), (1, 9, 4, 4)])
def test_a_vit_takes_any_fixed_shape(shape):
    model = models.vit(shape, 4, width=6, depth=1)
    assert model.predict(normal(2, *shape)).shape == (2, 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Attention(2)(nn.Input(4)), r"wants a set, \(features, length\)"),
        (lambda: nn.Attention(2)(*[nn.Input((4, 3))] * 2), "its bias must have the shape"),
        (lambda: nn.TransformerBlock(2)(*[nn.Input((4, 3))] * 3), "takes 1 or 2 inputs, got 3"),
        (lambda: nn.EdgeConv(4, 2)(normal(1, 4, 3), normal(1, 2, 5)), "its points must have"),
        (lambda: nn.EdgeConv([], 2), "at least one number"),
        (lambda: nn.PairBias(2)(nn.Input((5, None))), "pt, eta, phi and perhaps mass"),
        (lambda: nn.PositionEmbedding()(nn.Input((5, None))), "fixed length"),
        (lambda: models.particle_net(3, 2, coordinates=(1, 3)), "positions among the 3 features"),
        (lambda: models.particle_net(3, 2, coordinates=2), "must be True, or a list"),
        (lambda: configured(four_vectors=["pT", "eta", "phi"]), "names 'pT'.*'pt'"),
        (lambda: configured({"type": "Standardize"}, four_vectors=[2, 1, 3]), "as measured"),
        (lambda: configured(four_vectors=True), "layer 1 takes .* one for each in `from`"),
        (lambda: nn.Dense(2)(nn.Input((4, None))), 'kind="sequence"'),
        (lambda: nn.Attention(1)(nn.Dense(2)(nn.Input((4, 3)))), 'lacks kind="sequence"'),
        (lambda: models.vit((3, None, None), 2), "fixed shape"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
