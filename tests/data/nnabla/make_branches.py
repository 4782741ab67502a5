"""Makes the case `branches` with nnabla 1.39.0 (Python 3.10): a branch for each function or option.

Its network is saved twice, as text and as a binary message.
"""

import zipfile
from pathlib import Path

import nnabla as nn
import nnabla.functions as fn
import nnabla.parametric_functions as pf
import numpy as np
from google.protobuf import text_format
from nnabla.utils import nnabla_pb2, save

random = np.random.RandomState(0)
x = nn.Variable((2, 4, 5, 6))
positive = fn.exp(x)
gate = fn.mean(x, (2, 3), keepdims=True)
volume = fn.reshape(x, (2, 2, 2, 5, 6))
stored = nn.parameter.get_parameter_or_create("stored", (1, 4, 1, 1))
fixed = nn.parameter.get_parameter_or_create("fixed_kernel", (2, 4, 1, 1), need_grad=False)
plain = "relu6 gelu swish mish hard_tanh hard_sigmoid softsign abs identity selu softplus"
branches = {name: getattr(fn, name)(3 * x) for name in plain.split()}
branches |= {name: getattr(fn, name)(x, fn.exp(gate)) for name in ("add2", "sub2", "mul2", "div2")}
branches |= {
    "maximum2": fn.maximum2(x, gate),
    "minimum2": fn.minimum2(gate, x),
    "selu_other": fn.selu(x, 2, 0.5),
    "softplus_other": fn.softplus(x, 2.5),
    "scalars": fn.log(positive**1.5 * 2 + 1),
    "with_parameter": fn.add2(stored, fn.mul2(x, stored)),
    "softmax_last": fn.softmax(x, -1),
    "log_softmax": fn.log_softmax(x, 2),
    "concatenate": fn.concatenate(x, positive, axis=3),
    "transpose": fn.transpose(x, (0, 3, 1, 2)),
    "broadcast": fn.broadcast(fn.sum(x, (1, 3), keepdims=True), (2, 3, 5, 2)),
    "reshape": fn.reshape(x, (2, 3, -1)),
    "pad": fn.pad(x, (1, 0, 0, 2, 1, 1), "constant", 0.5),
    "pad_reflect": fn.pad(x, (2, 1), "reflect"),
    "pad_repeat": fn.pad(x, (1, 2, 0, 1), "repeat"),
    "unpooling": fn.unpooling(x, (2, 3)),
    "sum_pooling": fn.sum_pooling(x, (3, 2), (2, 2), False, (1, 0)),
    "pool_over_channels": fn.max_pooling(x, (2, 2, 3), (1, 2, 2), False),
    "pool_volume_by_planes": fn.average_pooling(volume, (3, 3), (2, 2), False, (1, 1)),
    "affine_by_rows": pf.affine(x, (2, 3), base_axis=3, name="rows"),
    "conv_by_planes": pf.convolution(volume, 3, (2, 3), stride=(2, 1), base_axis=2, name="planes"),
    "deconv_by_rows": pf.deconvolution(x, 2, (3,), stride=(2,), base_axis=2, name="up"),
    "depthwise_1d": pf.depthwise_convolution(x, (3,), multiplier=2, base_axis=2, name="deep"),
    "shared": pf.convolution(pf.convolution(x, 4, (2, 2), name="twice"), 4, (2, 2), name="twice"),
    "fixed": fn.convolution(x, fixed),
    "norm_last": pf.batch_normalization(x, [3], batch_stat=False, name="last"),
    "norm_no_scale": pf.batch_normalization(x, batch_stat=False, no_scale=True, name="shift"),
    "norm_no_bias": pf.batch_normalization(x, batch_stat=False, no_bias=True, name="scale"),
}
for name, parameter in nn.get_parameters(grad_only=False).items():
    parameter.d = random.uniform(0.5 if name.endswith("var") else -1, 1, parameter.shape)
x.d = random.normal(size=x.shape)
nn.forward_all(list(branches.values()))

folder = Path(__file__).parent / "branches"
folder.mkdir(exist_ok=True)
np.savez_compressed(
    folder / "cases.npz", x=x.d.astype("f4"), **{k: y.d for k, y in branches.items()}
)
network = {"name": "net", "batch_size": 2, "outputs": branches, "names": {"x": x}}
executor = {"name": "runtime", "network": "net", "data": ["x"], "output": list(branches)}
contents = {"networks": [network], "executors": [executor]}
save.save(str(folder / "model.nnp"), contents, variable_batch_size=False)
with (
    zipfile.ZipFile(folder / "model.nnp") as old,
    zipfile.ZipFile(folder / "binary.nnp", "w") as new,
):
    message = text_format.Parse(old.read("network.nntxt"), nnabla_pb2.NNablaProtoBuf())
    new.writestr("network.protobuf", message.SerializeToString(), zipfile.ZIP_DEFLATED)
    new.writestr("parameter.h5", old.read("parameter.h5"), zipfile.ZIP_DEFLATED)
