"""The recurrent ops against PyTorch's layers."""

import numpy as np
import pytest
import torch
from recurrent_cases import delta_for, problem, results
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_all_close, assert_close, normal
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lamella import nn

LAYERS = {
    "rnn": torch.nn.RNN,
    "rnn_relu": lambda *args, **options: torch.nn.RNN(*args, nonlinearity="relu", **options),
    "lstm": torch.nn.LSTM,
    "gru": torch.nn.GRU,
}


def torch_weights(weight, recurrent_weight, bias, recurrent_bias=None, suffix="", **_):
    second = torch.zeros_like(bias)
    if recurrent_bias is not None:
        second = torch.cat([second[: -len(recurrent_bias)], recurrent_bias])
    named = {"weight_ih": weight, "weight_hh": recurrent_weight, "bias_ih": bias, "bias_hh": second}
    return {f"{name}_l0{suffix}": value for name, value in named.items()}


def run_packed(layer, weights, x, lengths, state=None):
    packed = pack_padded_sequence(x.permute(2, 0, 1), lengths, enforce_sorted=False)
    y, final = torch.func.functional_call(layer, weights, (packed, state))
    return pad_packed_sequence(y)[0].permute(1, 2, 0), final


@pytest.mark.parametrize("cell", LAYERS)
@pytest.mark.parametrize("lengths", [[6, 6, 6], [2, 6, 1]])
def test_values_and_gradients_match(cell, lengths):
    arrays = problem(cell, 3, 5, 19, 6)
    leaves = {name: torch.tensor(a).double().requires_grad_() for name, a in arrays.items()}
    state = (leaves["h"][None], leaves["c"][None]) if cell == "lstm" else leaves["h"][None]
    layer = LAYERS[cell](5, 19).double()
    y, final = run_packed(layer, torch_weights(**leaves), leaves["x"], lengths, state)
    outputs = {"y": y} | {name: s.squeeze(0) for name, s in zip("hc", final, strict=False)}
    sum(
        (v * torch.tensor(delta_for(name, v.shape))).sum() for name, v in outputs.items()
    ).backward()
    expected = {name: value.detach().numpy() for name, value in outputs.items()}
    expected |= {f"d{name}": leaf.grad.numpy() for name, leaf in leaves.items()}

    mask = np.arange(6) < np.array(lengths)[:, None] if min(lengths) < 6 else None
    assert_all_close(results(cell, arrays, np.float64, mask=mask), expected, FLOAT64_TOLERANCE)
    assert_all_close(results(cell, arrays, np.float32, mask=mask), expected, TOLERANCE)


@pytest.mark.parametrize(("cell", "kind"), [("rnn", nn.RNN), ("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_bidirectional_matches_and_its_last_step_is_the_final_states(cell, kind):
    both = nn.Bidirectional(kind(7))
    source = nn.Input((4, None), kind="sequence")
    sequence = both(source)
    ends = [nn.LastStep(name="final")(sequence), nn.LastStep(backward=0, name="last")(sequence)]
    model = nn.Model(source, [sequence, *ends])
    weights = {}
    for seed, (half, suffix) in enumerate(
        [(both.forward_layer, ""), (both.backward_layer, "_reverse")]
    ):
        half.load_state({name: normal(*a.shape, seed=seed) / 2 for name, a in half.state().items()})
        weights |= torch_weights(
            **{k: torch.tensor(a) for k, a in half.state().items()}, suffix=suffix
        )
    x = normal(3, 4, 5)
    y, final = run_packed(LAYERS[cell](4, 7, bidirectional=True), weights, torch.tensor(x), [5] * 3)

    got = model.predict(x)
    assert_close(got[both.name], y)
    assert_close(got["last"], y[:, :, -1])
    assert_close(got["final"], torch.cat(list(final[0] if cell == "lstm" else final), 1))
