"""Tiles on the GPU, against the whole sample on the CPU."""

from local_nets import case
from support import assert_close


def test_tiles_give_the_whole_result(gpu):
    model, x = case("unet 1")
    assert_close(model.predict(x, tile=16, device="cuda"), model.predict(x))
