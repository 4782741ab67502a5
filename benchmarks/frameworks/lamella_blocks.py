"""The nets of `blocks` in a compiled loop. The variant "static" promises that it never changes."""

import lamella as lm
from benchmarks import blocks
from benchmarks.frameworks.lamella import compiled_loop
from lamella import nn, ops


def _dense(w, name, x):
    return ops.dense(x, w[f"{name}.weight"], w[f"{name}.bias"])


def pinn(w):
    def solution(x):
        for number in range(blocks.PINN_LAYERS):
            x = _dense(w, number, ops.tanh(x) if number else x)
        return x[:, 0]

    def loss(inside, edge, known):
        points = lm.Variable(inside, requires_grad=True)
        u = solution(points)
        first = lm.grad(u.sum(), points, create_graph=True)
        second = lm.grad(first[:, 0].sum(), points, create_graph=True)
        residual = first[:, 1] + u * first[:, 0] - blocks.VISCOSITY * second[:, 0]
        return (residual**2).mean() + ops.mse(solution(edge), known)

    return loss, list(w.values())


def attention(w):
    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def loss(x, y):
        q, k, v = (
            linear(name, x).reshape(*x.shape[:2], blocks.HEADS, -1).transpose(0, 2, 1, 3)
            for name in ("query", "key", "value")
        )
        scores = q @ k.transpose(0, 1, 3, 2) * q.shape[-1] ** -0.5
        mixed = (ops.softmax(scores, -1) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
        return ops.cross_entropy(_dense(w, "head", (x + linear("out", mixed)).mean(1)), y)

    return loss, list(w.values())


def embedding(w):
    def loss(ids, y):
        x = ops.tanh(ops.embedding(ids, w["tokens"]) + w["positions"].T)
        return ops.cross_entropy(_dense(w, "head", x.mean(2)), y)

    return loss, list(w.values())


def squeeze_excite(w):
    def loss(x, y):
        wide = ops.silu(ops.conv(x, w["expand.weight"], w["expand.bias"]))
        gate = ops.sigmoid(_dense(w, "excite", ops.silu(_dense(w, "squeeze", wide.mean((2, 3))))))
        narrow = ops.conv(wide * gate[:, :, None, None], w["project.weight"], w["project.bias"])
        return ops.cross_entropy(_dense(w, "head", ops.relu(x + narrow).mean((2, 3))), y)

    return loss, list(w.values())


def masked_norm(w):
    kernels = [w[f"{number}.kernel"] for number in range(blocks.NORMED_LAYERS)]
    convs = [nn.Conv(len(kernel), 3, padding=1, bias=False) for kernel in kernels]
    head = nn.Dense(len(w["head.bias"]))
    model = nn.Sequential(
        nn.Input((kernels[0].shape[1], None), kind="sequence"),
        *(layer for conv in convs for layer in (conv, nn.BatchNorm(), nn.ReLU())),
        nn.GlobalAvgPool(),
        head,
    )
    for conv, kernel in zip(convs, kernels, strict=True):
        conv.weight.assign(kernel)
    head.weight.assign(w["head.weight"])
    head.bias.assign(w["head.bias"])

    def loss(x, mask, y):
        return ops.cross_entropy(model(x, mask=mask, training=True), y)

    return loss, model.parameters()


_NETS = {
    "pinn": pinn,
    "attention": attention,
    "embedding": embedding,
    "squeeze-excite": squeeze_excite,
    "masked-norm": masked_norm,
}


def prepare(task, variant):
    lm.set_threads(task.threads)
    arrays, batch = blocks.weights_and_batch(task)
    weights = {}
    for name, values in arrays.items():
        # Memory that is shared with NumPy could change at any time, and so is packed at each use.
        weights[name] = lm.Variable(shape=values.shape, requires_grad=True)
        weights[name].assign(values)
    loss, parameters = _NETS[task.name](weights)
    optimizer = lm.optim.AdamW(blocks.RATE, weight_decay=blocks.DECAY)
    return compiled_loop(loss, parameters, optimizer, batch, static=variant == "static")
