"""ParticleNet and the particle transformer, in the style of the taggers that CMS publishes.

Those are exported from the framework weaver: the inputs are (batch, features, particles), the
mask is a float, neighbours come from a TopK and a flat Gather, and a softmax ends the net.
"""

import math

import torch
from torch import nn


def neighbours(points, k):
    inner = -2 * torch.matmul(points.transpose(2, 1), points)
    squares = torch.sum(points**2, dim=1, keepdim=True)
    return (-squares - inner - squares.transpose(2, 1)).topk(k=k + 1, dim=-1)[1][:, :, 1:]


def edges(x, index, k):
    batch, features, count = x.size()
    flat = (index + torch.arange(0, batch).view(-1, 1, 1) * count).view(-1)
    others = x.transpose(0, 1).reshape(features, -1)[:, flat].view(features, batch, count, k)
    own = x.view(batch, features, count, 1).repeat(1, 1, 1, k)
    return torch.cat((own, others.transpose(1, 0).contiguous() - own), dim=1)


class EdgeBlock(nn.Module):
    def __init__(self, before, after, k):
        super().__init__()
        self.k, self.edge = k, nn.Sequential()
        for width in (2 * before, after):
            self.edge.extend([nn.Conv2d(width, after, 1, bias=False), nn.BatchNorm2d(after)])
            self.edge.append(nn.ReLU())
        self.shortcut = nn.Sequential(
            nn.Conv1d(before, after, 1, bias=False), nn.BatchNorm1d(after)
        )

    def forward(self, points, x):
        y = self.edge(edges(x, neighbours(points, self.k), self.k)).mean(dim=-1)
        return torch.relu(self.shortcut(x) + y)


class ParticleNet(nn.Module):
    names = ("points", "features", "mask")

    def __init__(self, features=5, widths=(8, 12), k=3):
        super().__init__()
        self.norm = nn.BatchNorm1d(features)
        pairs = zip((features, *widths), widths, strict=False)
        self.blocks = nn.ModuleList(EdgeBlock(before, after, k) for before, after in pairs)
        self.fusion = nn.Sequential(nn.Conv1d(sum(widths), 16, 1), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3))

    def forward(self, points, features, mask):
        far, counts = (mask == 0) * 1e9, mask.float().sum(dim=-1)
        counts = torch.max(counts, torch.ones_like(counts))
        x, outputs = self.norm(features * mask) * mask, []
        for block in self.blocks:
            outputs.append(x := block((x if outputs else points * mask) + far, x) * mask)
        x = self.fusion(torch.cat(outputs, dim=1)) * mask
        return torch.softmax(self.head(x.sum(dim=-1) / counts), dim=1)

    @staticmethod
    def example(batch, count):
        return torch.randn(batch, 2, count), torch.randn(batch, 5, count), real(batch, count)


def real(batch, count):
    lengths = torch.randint(min(5, count), count + 1, (batch, 1, 1))
    return (torch.arange(count) < lengths).float()


def azimuth(y, x):
    """An atan2 of operators that operator set 11 has."""
    sx, sy = torch.sign(x), torch.sign(y)
    turn = (sy + sx * (sy**2 - 1)) * (sx - 1) * (-math.pi / 2)
    return torch.arctan(y / (x + (1 - sx**2))) * sx**2 + turn


def kinematics(p):
    px, py, pz, energy = p.split((1, 1, 1, 1), dim=1)
    pt = p[:, :2].square().sum(dim=1, keepdim=True).sqrt()
    return pt, 0.5 * torch.log(1 + 2 * pz / (energy - pz).clamp(min=1e-20)), azimuth(py, px)


def pair_features(a, b, eps=1e-8):
    (pt1, y1, phi1), (pt2, y2, phi2) = kinematics(a), kinematics(b)
    turn = (phi1 - phi2 + math.pi) % (2 * math.pi) - math.pi
    delta, soft = ((y1 - y2) ** 2 + turn**2).sqrt(), (pt1 <= pt2) * pt1 + (pt1 > pt2) * pt2
    both = a + b
    mass = both[:, 3:4].square() - both[:, :3].square().sum(dim=1, keepdim=True)
    terms = soft * delta, soft / (pt1 + pt2).clamp(min=eps), delta, mass
    return torch.cat([term.clamp(min=1e-3).log() for term in terms], dim=1)


class Attention(nn.Module):
    """On (particles, batch, features). With torch.nn's, TorchScript writes the length in."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x, keys, padding, bias):
        count, batch, width = x.size()
        q, k, v = (
            y.view(-1, batch * self.heads, self.size).transpose(0, 1)
            for y in (self.q(x), self.k(keys), self.v(keys))
        )
        hidden = (
            padding[:, None, None].expand(-1, self.heads, -1, -1).reshape(batch * self.heads, 1, -1)
        )
        scores = torch.bmm(q / math.sqrt(self.size), k.transpose(1, 2))
        scores = (scores if bias is None else scores + bias).masked_fill(hidden, -math.inf)
        return self.out(
            torch.bmm(scores.softmax(-1), v).transpose(0, 1).reshape(count, batch, width)
        )


class Block(nn.Module):
    """On (particles, batch, features)."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.attention = heads, Attention(width, heads)
        self.before, self.after = nn.LayerNorm(width), nn.LayerNorm(width)
        self.gains, self.kept = nn.Parameter(torch.ones(heads)), nn.Parameter(torch.ones(width))
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x, padding, bias=None, token=None):
        if token is None:
            residual, keys = x, self.before(x)
            y = self.attention(keys, keys, padding, bias)
        else:
            padding = torch.cat((torch.zeros_like(padding[:, :1]), padding), dim=1)
            residual, keys = token, self.before(torch.cat((token, x), dim=0))
            y = self.attention(token, keys, padding, None)
        count, width = y.size(0), y.size(2)
        y = y.view(count, -1, self.heads, width // self.heads)
        y = torch.einsum("tbhd,h->tbdh", y, self.gains).reshape(count, -1, width)
        x = self.after(y) + residual
        return self.feed(x) + self.kept * x


class ParticleTransformer(nn.Module):
    names = ("features", "vectors", "mask")

    def __init__(self, features=5, width=8, heads=2):
        super().__init__()
        self.heads, self.norm = heads, nn.BatchNorm1d(features)
        self.embed = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, width), nn.GELU())
        self.pair = nn.Sequential(
            nn.BatchNorm1d(4), nn.Conv1d(4, 6, 1), nn.GELU(), nn.Conv1d(6, heads, 1)
        )
        self.block, self.gather = Block(width, heads), Block(width, heads)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3))

    def forward(self, features, vectors, mask):
        batch, _, count = features.size()
        padding = ~mask.bool().squeeze(1)
        x = self.embed(self.norm(features).permute(2, 0, 1).contiguous())
        x = x.masked_fill(~mask.bool().permute(2, 0, 1), 0)
        pairs = pair_features(vectors.unsqueeze(-1), vectors.unsqueeze(-2))
        bias = self.pair(pairs.view(batch, 4, count * count)).view(-1, count, count)
        x = self.block(x, padding, bias)
        token = self.gather(x, padding, token=self.token.expand(1, x.size(1), -1))
        return torch.softmax(self.head(token).squeeze(0), dim=1)

    @staticmethod
    def example(batch, count):
        p, mask = torch.randn(batch, 3, count), real(batch, count)
        vectors = torch.cat([p, (p.square().sum(1, keepdim=True) + 0.5).sqrt()], 1)
        return torch.randn(batch, 5, count) * mask, vectors * mask, mask
