"""PyTorch nets whose ONNX exports must load. Each has the shape of a sample, None being free."""

import torch
from torch import nn
from torch.nn import functional


class Net(nn.Module):
    """`function(net, x)`, with the given layers as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def lenet():
    def forward(net, x):
        x = functional.max_pool2d(net.conv(x).relu(), 2)
        return functional.log_softmax(net.dense(net.drop(x.view(x.size(0), -1))), 1)

    layers = {"conv": nn.Conv2d(1, 3, 3), "drop": nn.Dropout(), "dense": nn.Linear(36, 4)}
    return Net(forward, **layers), (1, 10, 8)


def residual():
    def forward(net, x):
        x = net.stem(x)
        y = net.block(x)
        y = y * net.gate(y.mean((2, 3))).view(-1, 4, 1, 1)
        return net.head(x + y).softmax(1)

    return Net(
        forward,
        stem=nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU6(), nn.BatchNorm2d(4)),
        block=nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Hardswish()),
        gate=nn.Sequential(nn.Linear(4, 4), nn.Hardsigmoid()),
        head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    ), (3, None, None)


def unet():
    def forward(net, x):
        y = net.down(x)
        smooth = functional.interpolate(y, size=x.shape[2:], mode="bilinear")
        return net.out(torch.cat([x, net.up(y), net.nearest(y), smooth], 1)).sigmoid()

    return Net(
        forward,
        down=nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, 4),
            nn.SiLU(),
            nn.AvgPool2d(3, 2, 1),
        ),
        up=nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.InstanceNorm2d(2), nn.PReLU(2)),
        nearest=nn.Upsample(scale_factor=2),
        out=nn.Conv2d(12, 1, 2, padding="same"),
    ), (2, 8, 8)


def convnext():
    def forward(net, x):
        y = net.mix(net.conv(x).permute(0, 2, 3, 1)) * net.gain
        x = x + y.permute(0, 3, 1, 2)
        first, second = x.chunk(2, 1)
        shuffled = torch.cat([second, first], 1).view(-1, 2, 2, 6, 6).transpose(1, 2)
        return functional.pixel_shuffle(shuffled.reshape(-1, 4, 6, 6), 2)

    return Net(
        forward,
        conv=nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="circular"),
        mix=nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4)),
        gain=nn.Parameter(torch.ones(4)),
    ), (4, 6, 6)


def temporal():
    def forward(net, x):
        x = net.first(x)[:, :, :-4]
        x = net.second(functional.pad(functional.elu(x), (2, 0)))
        return net.head(torch.cat([x.amax(2), x[:, :, -1], x.sum(-1)], 1))

    return Net(
        forward,
        first=nn.Conv1d(3, 4, 3, padding=4, dilation=2),
        second=nn.Sequential(nn.Conv1d(4, 4, 3), nn.GELU("tanh"), nn.MaxPool1d(2, ceil_mode=True)),
        head=nn.Sequential(nn.Linear(12, 5), nn.Mish(), nn.BatchNorm1d(5), nn.Softplus()),
    ), (3, None)


def volume():
    return nn.Sequential(
        nn.Conv3d(1, 3, 3, padding=1),
        nn.BatchNorm3d(3),
        nn.LeakyReLU(0.1),
        nn.MaxPool3d(2),
        nn.Upsample(scale_factor=2, mode="trilinear"),
        nn.AdaptiveAvgPool3d(2),
        nn.AdaptiveMaxPool3d(1),
        nn.Flatten(),
        nn.Linear(3, 2, bias=False),
    ), (1, 4, 4, 4)


def adaptive():
    """The windows overlap, and along one axis they differ in size. Only dynamo exports that."""
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.AdaptiveAvgPool2d((4, 3))), (1, 9, 7)


def lstm():
    layers = {"rnn": nn.LSTM(3, 4, 2, batch_first=True), "dense": nn.Linear(4, 2)}
    return Net(lambda net, x: net.dense(net.rnn(x)[0][:, -1]), **layers), (None, 3)


def bidirectional_states():
    def forward(net, x):
        zeros = torch.zeros(4, x.size(0), 3)
        _, (state, _) = net.rnn(x, (zeros, zeros))
        return net.dense(torch.cat([state[-2], state[-1]], 1))

    rnn = nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True)
    return Net(forward, rnn=rnn, dense=nn.Linear(6, 2)), (None, 2)


def tagger():
    def forward(net, x):
        y, _ = net.rnn(net.conv(x).permute(2, 0, 1))
        steps, batch, features = y.shape
        y = net.dense(y.reshape(steps * batch, features))
        return y.view(steps, batch, -1).permute(1, 2, 0)

    rnn = nn.GRU(3, 4, bidirectional=True)
    return Net(forward, conv=nn.Conv1d(2, 3, 3), rnn=rnn, dense=nn.Linear(8, 2)), (2, None)


def attention():
    def forward(net, x):
        y, state = net.rnn(x)
        return (net.score(y).softmax(1) * y).sum(1) + state.squeeze(0)

    rnn = nn.RNN(3, 4, nonlinearity="relu", batch_first=True)
    return Net(forward, rnn=rnn, score=nn.Linear(4, 1)), (5, 3)


def frames():
    def forward(net, x):
        batch, steps = x.shape[:2]
        y = net.conv(x.reshape(batch * steps, 1, 5, 5)).relu()
        return net.rnn(y.view(batch, steps, -1))[1][-1]

    return Net(forward, conv=nn.Conv2d(1, 2, 3), rnn=nn.GRU(18, 3, batch_first=True)), (4, 1, 5, 5)


def words():
    layers = {"table": nn.Embedding(9, 3), "rnn": nn.GRU(3, 2, batch_first=True)}
    return Net(lambda net, x: net.rnn(net.table(x.long()))[0].mean(1), **layers), (None,)


NETS = [lenet, residual, unet, convnext, temporal, volume]
NETS += [lstm, bidirectional_states, tagger, attention, frames, words]
