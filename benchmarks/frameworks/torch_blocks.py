"""The nets of `blocks` in PyTorch, with its fused ops and channels last: "eager" or "compile"."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks import blocks


def _dense(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def _solution(w, x):
    for number in range(blocks.PINN_LAYERS):
        x = _dense(w, number, x.tanh() if number else x)
    return x[:, 0]


def _residual(w, inside):
    points = inside.detach().requires_grad_()
    u = _solution(w, points)
    (first,) = torch.autograd.grad(u.sum(), points, create_graph=True)
    (second,) = torch.autograd.grad(first[:, 0].sum(), points, create_graph=True)
    return first[:, 1] + u * first[:, 0] - blocks.VISCOSITY * second[:, 0]


def _residual_in_forward_mode(w, inside):
    """torch.compile cannot differentiate a compiled backward pass, but takes this."""
    along_x, along_t = (torch.eye(2)[axis].expand_as(inside).contiguous() for axis in range(2))

    def with_slope(points, direction=along_x):
        return torch.func.jvp(lambda x: _solution(w, x), (points,), (direction,))

    (u, u_x), (_, u_xx) = torch.func.jvp(with_slope, (inside,), (along_x,))
    return with_slope(inside, along_t)[1] + u * u_x - blocks.VISCOSITY * u_xx


def pinn(w, inside, edge, known, residual=_residual):
    return residual(w, inside).square().mean() + functional.mse_loss(_solution(w, edge), known)


def attention(w, x, y):
    q, k, v = (
        _dense(w, name, x).unflatten(2, (blocks.HEADS, -1)).transpose(1, 2)
        for name in ("query", "key", "value")
    )
    mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
    return functional.cross_entropy(_dense(w, "head", (x + _dense(w, "out", mixed)).mean(1)), y)


def embedding(w, ids, y):
    x = torch.tanh(functional.embedding(ids, w["tokens"]) + w["positions"])
    return functional.cross_entropy(_dense(w, "head", x.mean(1)), y)


def squeeze_excite(w, x, y):
    wide = functional.silu(functional.conv2d(x, w["expand.weight"], w["expand.bias"]))
    squeezed = functional.silu(_dense(w, "squeeze", wide.mean((2, 3))))
    gate = _dense(w, "excite", squeezed).sigmoid()[:, :, None, None]
    narrow = functional.conv2d(wide * gate, w["project.weight"], w["project.bias"])
    return functional.cross_entropy(_dense(w, "head", (x + narrow).relu().mean((2, 3))), y)


def _convolved(x, kernel):
    """Of (batch, steps, channels), since only a 2-D convolution runs with the channels last."""
    image = x[:, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, kernel[:, :, None], padding=(0, 1)).permute(0, 2, 3, 1)[:, 0]


def masked_norm(w, x, mask, y):
    """The real steps are gathered for PyTorch's fused batch norm."""
    real = mask.flatten().nonzero()[:, 0]
    for number in range(blocks.NORMED_LAYERS):
        x = _convolved(x, w[f"{number}.kernel"])
        rows = x.flatten(0, 1).index_select(0, real)
        rows = functional.batch_norm(
            rows, None, None, w[f"{number}.scale"], w[f"{number}.shift"], training=True
        )
        x = rows.new_zeros(mask.numel(), x.shape[2]).index_copy_(0, real, rows.relu_()).view_as(x)
    return functional.cross_entropy(_dense(w, "head", x.sum(1) / mask.sum(1, keepdim=True)), y)


def masked_norm_by_arithmetic(w, x, mask, y):
    """Shapes that do not depend on the mask, so that Inductor fuses it all."""
    real, count = mask[:, :, None].float(), mask.sum()
    for number in range(blocks.NORMED_LAYERS):
        x = _convolved(x, w[f"{number}.kernel"])
        x = (x - (x * real).sum((0, 1)) / count) * real
        gain = w[f"{number}.scale"] * torch.rsqrt(x.square().sum((0, 1)) / count + 1e-5)
        x = (x * gain + w[f"{number}.shift"]).relu() * real
    return functional.cross_entropy(_dense(w, "head", x.sum(1) / real.sum(1)), y)


_EAGER = {
    "pinn": pinn,
    "attention": attention,
    "embedding": embedding,
    "squeeze-excite": squeeze_excite,
    "masked-norm": masked_norm,
}


def _compiled(name):
    if name == "pinn":
        return partial(pinn, residual=torch.compile(_residual_in_forward_mode))
    return torch.compile(masked_norm_by_arithmetic if name == "masked-norm" else _EAGER[name])


def _laid_out(values):
    tensor = torch.from_numpy(values)
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def prepare(task, variant):
    torch.set_num_threads(task.threads)
    arrays, batch = blocks.weights_and_batch(task)
    weights = {name: _laid_out(values).requires_grad_() for name, values in arrays.items()}
    # The peer is handed its input in its best layout, outside the timing.
    batch = [_laid_out(values) for values in batch]
    if task.name == "masked-norm":
        batch[0] = batch[0].transpose(1, 2).contiguous()
    optimizer = torch.optim.AdamW(
        weights.values(), blocks.RATE, weight_decay=blocks.DECAY, fused=True
    )
    forward = _compiled(task.name) if variant == "compile" else _EAGER[task.name]

    def step():
        optimizer.zero_grad()
        loss = forward(weights, *batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
