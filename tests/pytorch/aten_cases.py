"""Calls that PyTorch's own samples lack: other spellings, whole layers, and awkward arguments."""

import math

import torch
from torch import nn
from torch.nn import functional

ops = torch.ops.aten


def normal(*shape):
    return torch.randn(shape)


def whole(below, *shape):
    return torch.randint(below, shape)


def flags(*shape):
    return torch.rand(shape) < 0.5


def scalars():
    x, names = normal(3, 4).round(), "add sub mul div rsub true_divide floor_divide fmod remainder"
    for name in (*names.split(), "eq", "ne", "lt", "le", "gt", "ge"):
        for tensor, number in ((x, 1), (x, -1.5), (x.long(), 2), (x.int(), -2), (x.long(), 0.5)):
            getattr(ops, name).Scalar(tensor, number)
    for mode in (None, "floor", "trunc"):
        ops.div.Scalar_mode(x, 2, rounding_mode=mode)
        ops.div.Scalar_mode(x.long(), -2, rounding_mode=mode)
    ops.remainder.Scalar_Tensor(7, whole(4, 5) + 1)
    ops.pow.Scalar(1e4, x)
    for first, second in ((x, 1), (2.5, x), (1, 2.5), (True, False), (3, x.long())):
        ops.where(flags(3, 4), first, second)
    x.clip(0, 1), x.clip(normal(4), None), x.clip(None, normal(4)), x.clamp_max(0)


def logic():
    a, b = flags(3, 4), flags(4)
    for name in ("and", "or", "xor"):
        for op in (getattr(ops, f"bitwise_{name}"), getattr(ops, f"__{name}__")):
            op.Tensor(a, b), op.Scalar(a, True)
    ops.bitwise_not(a)


def views_and_copies():
    x = normal(2, 1, 6)
    ops.contiguous(x.mT), ops.split.sizes(x, [2, 4], -1), ops.detach_copy(x)
    ops.squeeze_copy.dims(x, [0, 1]), ops.slice_copy(x, 2, 1, None, 2), ops.select_copy(x, 2, -1)
    ops.split_copy(x, 4, 2), ops.lift_fresh_copy(x), ops.to.other(x, x.long())
    ops.copy(x, whole(5, 6)), ops.copy(x, normal(6)), ops.fill(x, normal()), ops.zero(x)
    ops.concat([x, x.long()], 1), ops.concatenate([torch.empty(0), x], 2)
    ops.sym_size.int(x, -1), ops.sym_numel(x)
    ops._assert_scalar(True, ""), ops._assert_tensor_metadata(x, dtype=x.dtype)
    ops._to_copy(x, dtype=torch.int32), ops.to.device(x, "cpu", torch.float64)


def old_norms():
    x = normal(3, 4)
    x[0] = 0
    for p in (1, 2, 3):
        ops.norm.Scalar(x, p), ops.norm.ScalarOpt_dim(x, p, [1])
        ops.norm.ScalarOpt_dim_dtype(x, p, [1], True, dtype=torch.float64)


def norms():
    x, scale, shift = normal(4, 3, 5), normal(3), normal(3)
    for training in (True, False):
        ops._native_batch_norm_legit_functional(
            x, scale, shift, normal(3), normal(3).exp(), training, 0.3, 1e-3
        )
        nn.InstanceNorm1d(3, affine=True, track_running_stats=True).train(training)(x)
    ops._weight_norm_interface(x, normal(4, 1, 1), 0)
    for dim in (0, 1, 2, None):
        nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=dim)(x)


def resizing():
    for rank, smooth in ((1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")):
        x, size, scales = normal(2, 2, *[5] * rank), [8, 3, 6][:rank], [1.7, 0.65, 1.3][:rank]
        for given in ([None] * rank, scales):
            getattr(ops, f"upsample_nearest{rank}d").default(x, size, *given)
            getattr(ops, f"_upsample_nearest_exact{rank}d").default(x, size, *given)
            for corners in (True, False):
                getattr(ops, f"upsample_{smooth}{rank}d").default(x, size, corners, *given)
        functional.interpolate(x, scale_factor=scales, mode="nearest-exact")
    # At these lengths, float32 puts some cells one below the exact ones.
    for size, length in ((14, 46), (26, 22), (2, 82), (84, 160)):
        for mode in ("nearest", "nearest-exact"):
            functional.interpolate(normal(1, 1, size), length, mode=mode)


def folding():
    settings = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (2, 1)}
    for x in (normal(2, 3, 5, 4), normal(3, 5, 4)):
        functional.fold(functional.unfold(x, **settings), (5, 4), **settings)


def indices():
    x, rows = normal(5, 4, 3), torch.tensor([3, 0, 3, -1, 3, 1])
    ops.embedding_bag(normal(4, 3), whole(4, 6), torch.tensor([0, 2, 2]), False, 1)
    functional.one_hot(whole(4, 2, 3), 5)
    ops.scatter.value(x, 1, whole(4, 5, 1, 3), 2), ops.scatter.value(x, 0, whole(5, 3, 2, 3), 2)
    ops.scatter.value_reduce(x, 0, whole(5, 3, 2, 3), 2, reduce="add")
    for accumulate in (False, True):
        ops._unsafe_index_put(x, [rows], normal(6, 4, 3), accumulate)
        ops.index_put(x, [None, rows], normal(6, 1), accumulate)
        ops.index_put(x, [whole(5, 2, 1), None, whole(3, 6)], normal(2, 6, 4), accumulate)
        ops.index_put(x, [None, whole(4, 2, 1), whole(3, 6)], normal(), accumulate)
        ops.index_put(x.long(), [rows], whole(9, 6, 4, 3) + 2**60, accumulate)
        ops.index_put(x, [flags(5, 4)], normal(3), accumulate)
        ops.index_put(x, [None, flags(4)], normal(), accumulate)
    # With many ties, among the values and with what is there already.
    values, ids = normal(12, 3).relu().round(), whole(4, 12, 3)
    for how in ("amax", "amin", "mean", "sum"):
        for with_own in (True, False):
            torch.zeros(5, 3).scatter_reduce(0, ids, values, how, include_self=with_own)


def class_losses():
    x, labels = normal(6, 4, 3), whole(4, 6, 3)
    labels[0], x[0, 0] = -100, -math.inf
    for weight in (None, normal(4)):
        for reduction in ("none", "mean", "sum"):
            functional.cross_entropy(x, labels, weight, reduction=reduction)
            functional.cross_entropy(x[1:], labels[1:], weight, None, 2, None, reduction, 0.2)
    functional.cross_entropy(x[1:], torch.full((5, 3), -100))


def attention():
    def attend(*args, **options):
        functional.scaled_dot_product_attention(*args, **options)

    hidden = flags(2, 1, 3, 5)
    hidden[0, 0, 1] = False
    attend(normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6), hidden, enable_gqa=True)
    attend(normal(3, 8), normal(5, 8), normal(5, 6), normal(3, 5), scale=0.3)
    attend(normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 6), normal(2, 1, 5))
    attend(normal(3, 2, 2, 3, 8), normal(2, 2, 5, 8), normal(3, 1, 2, 5, 6), hidden)
    attend(normal(2, 2, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8), is_causal=True)


def fused_transformer_layers():
    x, other = normal(3, 5, 8), normal(3, 5, 8)
    projections = normal(24, 8) / 3, normal(24), normal(8, 8) / 3, normal(8)
    rest = *normal(4, 8), normal(16, 8) / 3, normal(16), normal(8, 16) / 3, normal(8)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [0]])
    pairs = torch.ones(5, 5).triu(1).bool()
    merged = (pairs | padding[:, None, None]).expand(3, 2, 5, 5)
    for mask, kind in ((None, None), (padding, 1), (pairs, 0), (merged, 2)):
        for flag in (True, False):
            keys = x if flag else other
            ops._native_multi_head_attention(
                x, keys, keys, 8, 2, *projections, mask, True, flag, kind
            )
            ops._transformer_encoder_layer_fwd(
                x, 8, 2, *projections, flag, not flag, 1e-5, *rest, mask, kind
            )


def recurrent_layers():
    for kind, options in (
        (nn.LSTM, {}),
        (nn.GRU, {}),
        (nn.RNN, {}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ):
        kind(3, 4, bias=False, **options)(normal(5, 2, 3))
        deep = kind(3, 4, num_layers=2, bidirectional=True, batch_first=True, **options)
        deep(normal(2, 5, 3), tuple(normal(2, 4, 2, 4)) if kind is nn.LSTM else normal(4, 2, 4))
    nn.LSTM(3, 4, 2, proj_size=2, bidirectional=True)(normal(3, 2, 3))
    nn.LSTMCell(3, 4)(normal(2, 3), tuple(normal(2, 2, 4)))
    for cell in (nn.GRUCell(3, 4), nn.RNNCell(3, 4), nn.RNNCell(3, 4, False, "relu")):
        cell(normal(2, 3), normal(2, 4))


def geometry():
    a, b = normal(2, 4, 3), normal(2, 5, 3)
    b[0, 0] = a[0, 0]
    for degree in (0, 0.5, 1, 2, 3):
        ops._cdist_forward(a, b, degree, None)
    ops._euclidean_dist(a, normal(2, 5, 3))
    for corners in (True, False):
        ops.affine_grid_generator(normal(2, 2, 3), [2, 1, 4, 5], corners)
        ops.affine_grid_generator(normal(2, 3, 4), [2, 1, 1, 3, 2], corners)


def noise():
    x = torch.rand(3, 4)
    torch.rand_like(x), ops.uniform(x, 1, 2), ops.normal_functional(x, 1, 2)
    ops.exponential(x, 2), ops.normal.float_Tensor(1, x), ops.rrelu(x - 0.5, 0.1, 0.3, True)
    ops.bernoulli.p(x, 0.3), ops.bernoulli.Tensor(x, x)


def empty_tensors():
    x = normal(0, 3, 4)
    functional.linear(x, normal(2, 4), normal(2)), functional.conv1d(x, normal(2, 3, 2))
    functional.layer_norm(x, (4,)), functional.max_pool1d(x, 2), x.softmax(1), x.sum(0), x.mean(0)
    normal(3, 0) @ normal(0, 2), normal(5, 4).index_add(0, whole(5, 0), normal(0, 4))
    functional.embedding(whole(5, 0, 2), normal(5, 4)), functional.mse_loss(x, x)
    functional.cross_entropy(x, whole(3, 0, 4)), torch.cat([x, x], 1), functional.pad(x, (1, 1))


CASES = (
    *(scalars, logic, views_and_copies, old_norms, norms, resizing, folding, indices),
    *(class_losses, attention, fused_transformer_layers, recurrent_layers, noise, empty_tensors),
    geometry,
)
