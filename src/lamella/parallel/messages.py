"""The ops that move cells within a rank and between ranks.

An op that communicates takes a token first and gives one first. The tokens chain these ops, so that
every rank keeps them in one order whatever else the planner moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import UINT8, Buffer
from lamella.core.layout import channels_last
from lamella.core.op import Op, Outputs
from lamella.parallel.placement import Region, key_of, shape_of
from lamella.parallel.world import world

TOKEN = Spec((1,), UINT8)


@dataclass(frozen=True)
class Take(Op):
    """The cells of a region."""

    region: Region
    gives_channels_last = True

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(shape_of(self.region), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x[key_of(self.region)]


@dataclass(frozen=True)
class AddInto(Op):
    """(x, *terms): x with each term added to its region."""

    regions: tuple[Region, ...]
    keeps_layout = True
    overwrites = (0,)

    def infer(self, x: Spec, *terms: Spec) -> Sequence[Spec]:
        return [x]

    def compute(self, out: Outputs, x: Buffer, *terms: Buffer) -> None:
        if not np.may_share_memory(out[0], x):
            out[0][...] = x
        for region, term in zip(self.regions, terms, strict=True):
            out[0][key_of(region)] += term


@dataclass(eq=False)
class Transfer:
    """Messages that are under way between a start and its finish."""

    requests: list[Any] = field(default_factory=list)

    def wait(self) -> None:
        world().wait(self.requests)
        self.requests = []


class Message(Op):
    has_effects = gives_channels_last = True


@dataclass(frozen=True)
class StartExchange(Message):
    """(token, *pieces): sends each piece to its rank, and gives buffers for those to come."""

    transfer: Transfer
    tag: int
    receivers: tuple[int, ...]
    senders: tuple[tuple[int, Spec], ...]

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [TOKEN, *(spec for _, spec in self.senders)]

    def compute(self, out: Outputs, _: Buffer, *pieces: Buffer) -> None:
        requests = self.transfer.requests = []
        for (rank, _spec), buffer in zip(self.senders, out[1:], strict=True):
            requests += world().start_receive(_bytes(buffer), rank, self.tag)
        for rank, piece in zip(self.receivers, pieces, strict=True):
            requests += world().start_send(_bytes(piece), rank, self.tag)


@dataclass(frozen=True)
class FinishExchange(Message):
    """(token, *pieces, *sent): waits, and puts each piece in its place in one of the results.

    It is given what was sent so that the memory is not reused while MPI still reads it.
    """

    transfer: Transfer
    results: tuple[Spec, ...]
    #: For each piece, its result and its region there.
    places: tuple[tuple[int, Region], ...]
    #: What makes one value of pieces for the same region.
    combine: np.ufunc = np.add

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [TOKEN, *self.results]

    def compute(self, out: Outputs, _: Buffer, *pieces: Buffer) -> None:
        self.transfer.wait()
        filled = set()
        for (slot, region), piece in zip(self.places, pieces, strict=False):
            result, key = out[1 + slot], key_of(region)
            result[key] = self.combine(result[key], piece) if (slot, region) in filled else piece
            filled.add((slot, region))


@dataclass(frozen=True)
class StartSum(Message):
    """(token, *terms): starts summing them over `ranks`, all in one buffer."""

    transfer: Transfer
    ranks: tuple[int, ...]

    def infer(self, token: Spec, *terms: Spec) -> Sequence[Spec]:
        return [TOKEN, Spec((sum(term.size for term in terms),), terms[0].dtype)]

    def compute(self, out: Outputs, _: Buffer, *terms: Buffer) -> None:
        np.concatenate(terms, axis=None, out=out[1])
        self.transfer.requests = world().start_sum(out[1], self.ranks)


@dataclass(frozen=True)
class Poll(Message):
    """(token): lets sums that are under way advance."""

    transfers: tuple[Transfer, ...]

    def infer(self, token: Spec) -> Sequence[Spec]:
        return [TOKEN]

    def compute(self, out: Outputs, _: Buffer) -> None:
        world().poll([request for transfer in self.transfers for request in transfer.requests])


@dataclass(frozen=True)
class FinishSum(Message):
    """(token, buffer): waits, and gives the sums."""

    transfer: Transfer
    results: tuple[Spec, ...]
    gives_channels_last = False

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [TOKEN, *self.results]

    def compute(self, out: Outputs, _: Buffer, buffer: Buffer) -> None:
        self.transfer.wait()
        start = 0
        for result in out[1:]:
            result[...] = buffer[start : start + result.size].reshape(result.shape)
            start += result.size


@dataclass(frozen=True)
class JoinMoments(Message):
    """(token, moments): the moments of all the ranks' parts of a batch, as one part."""

    ranks: tuple[int, ...]
    gives_channels_last = False

    def infer(self, token: Spec, moments: Spec) -> Sequence[Spec]:
        return [TOKEN, moments]

    def compute(self, out: Outputs, _: Buffer, moments: Buffer) -> None:
        # Two rounds, since squares that are not taken about the common mean would cancel.
        (count, mean, squares), joined = moments[0], out[1][0]
        joined[:2] = count, count * mean
        world().wait(world().start_sum(joined[:2], self.ranks))
        joined[1] /= np.maximum(joined[0], 1)
        joined[2] = squares + count * (mean - joined[1]) ** 2
        world().wait(world().start_sum(joined[2], self.ranks))


START, FINISH = (StartSum, StartExchange), (FinishSum, FinishExchange)


def _bytes(piece: Buffer) -> Buffer:
    """The memory of a piece, which has its channels last."""
    return piece.transpose(channels_last(piece.ndim)).reshape(-1, copy=False).view(UINT8)
