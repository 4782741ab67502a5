"""The two files: their names and text, what they replace, and what is refused."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import run
from cpp_support import CC, CXX, WARNINGS, compiled
from support import normal

import lamella as lm
from lamella import formats, nn, ops
from lamella.formats import cpp
from lamella.formats.cpp.text import bytes_literal

TEXTS = [
    *('a*/ int b = "', "/* c", "d\\", "e\\\n#error", "f??/", "???=", "g\0001", "\r\t\x7f"),
    *("\u03bc \u202e \U0001f600", "Jet_pt[Jet_pt > 30] / 2", "%s {0}", ""),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense():
    return nn.Sequential(nn.Input(3), nn.Dense(2))


def pooled():
    jets, event = nn.Input((2, None), name="Jet"), nn.Input(1, name="event")
    return nn.Model([jets, event], [nn.MaxPool(2, name="pairs")(jets), nn.Tanh(name="t")(event)])


def declarations(path):
    found = re.findall(r"(?m)^(?:int|size_t) [^;]*", Path(path).read_text("ascii"))
    return [" ".join(text.split()).replace("( ", "(") for text in found]


def output_of(compiler, *arguments):
    compiled(*WARNINGS, *arguments, "-o", "main", folder=".", compiler=compiler)
    return subprocess.check_output(["./main"])


def test_the_usual_functions():
    lm.save(dense(), "net.cpp")
    assert declarations("net.h") == [
        "size_t net_workspace_bytes(void)",
        "int net_predict(const float *input, float *output, void *workspace)",
    ]


def test_two_files_link_into_a_program_in_c():
    first, second, x = nn.Sequential(nn.Input(3), nn.Softmax()), pooled(), normal(1, 2, 5)
    lm.save(first, "one.cpp")
    lm.save(second, "two.cc", max_length=7)
    Path("main.c").write_text(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include "one.h"
        #include "two.h"
        #include "two.h"
        int main(void) {{
          float x[] = {{{", ".join(map(str, x.ravel()))}}};
          float y[ONE_OUTPUT_SIZE], pairs[TWO_OUTPUT_PAIRS_MAX_SIZE], t[TWO_OUTPUT_T_SIZE];
          void *room = malloc(one_workspace_bytes() + two_workspace_bytes());
          int n;
          if (one_predict(x, y, room) || two_predict(x, 5, x, pairs, t, room)) return 1;
          if (two_predict(x, TWO_INPUT_JET_LENGTH_MAX + 1, x, pairs, t, room) != TWO_BAD_LENGTH ||
              two_predict(x, -1, x, pairs, t, room) != TWO_BAD_LENGTH ||
              two_predict(NULL, 5, x, pairs, t, room) != TWO_NULL_POINTER ||
              one_predict(x, NULL, room) != ONE_NULL_POINTER ||
              one_predict(x, y, NULL) != ONE_NULL_POINTER) return 2;
          if (sizeof pairs != 6 * sizeof *pairs || two_output_pairs_length(1) != -1) return 3;
          printf("%f %f %f", y[0], y[1], t[0]);
          for (n = 0; n < 2 * two_output_pairs_length(5); ++n) printf(" %f", pairs[n]);
          return 0;
        }}\n""")
    compiled(*WARNINGS, "-std=c99", "-pedantic", "-c", "main.c", folder=".", compiler=CC)
    found = output_of(CXX, "-std=c++17", "one.cpp", "two.cc", "main.o").split()
    others = second.predict([x, x[:, 0, :1]])
    wanted = [*first.predict(x[:, 0, :3])[0, :2], *others["t"][0], *others["pairs"].ravel()]
    np.testing.assert_allclose(np.array(found, float), wanted, atol=1e-5)


def test_text_stays_text():
    names = ["int", "*/ x", "X", "\u03bc\\", "x_size"]
    inputs = [nn.Input(len(TEXTS), name=name) for name in names]
    model = nn.Model(inputs, nn.Add(name="*/ ??/")(*inputs))
    model.feature_names, model.class_names = {"int": TEXTS}, tuple(TEXTS)
    model.metadata["per"] = {"collection": "".join(TEXTS)}
    lm.save(model, "2 b-tag \u03bc.cpp")
    Path("2 b-tag \u03bc.h").rename("net.h")
    prefix = "MODEL_2_B_TAG_U3BC"
    Path("main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        static const char texts[][{prefix}_CLASS_COUNT][40] = {{
            {prefix}_CLASS_NAMES, {prefix}_INPUT_INT_FEATURES}};
        int main(void) {{ return !fwrite(texts, sizeof texts, 1, stdout); }}\n""")
    wanted = b"".join(text.encode().ljust(40, b"\0") for text in TEXTS) * 2
    assert output_of(CC, "-std=c99", "-pedantic", "main.c") == wanted
    assert output_of(CXX, "-std=c++17", "-xc++", "main.c") == wanted
    compiled("-std=c++17", *WARNINGS, "-fsyntax-only", "2 b-tag \u03bc.cpp", folder=".")


def test_any_bytes_can_be_weights():
    content = bytes(range(256)) + b"??/??=\\\n\0007" + normal(300).tobytes()
    Path("main.c").write_bytes(
        b"#include <stdio.h>\nconst char x[] = %s;\n" % bytes_literal(content)
        + b"int main(void) { return !fwrite(x, sizeof x - 1, 1, stdout); }\n"
    )
    assert output_of(CC, "-std=c99", "main.c") == content


def test_the_same_model_gives_the_same_bytes_and_replaces_its_files():
    lm.save(model := pooled(), "net.cpp")
    before = [Path(name).read_bytes() for name in ("net.cpp", "net.h")]
    lm.save(dense(), "net.cpp")
    lm.save(model, "net.cpp")
    assert [Path(name).read_bytes() for name in ("net.cpp", "net.h")] == before
    with pytest.raises(lm.LamellaError, match="can only be compiled"):
        lm.load("net.cpp")


@pytest.mark.parametrize("name", ["net.cpp", "net.h"])
def test_code_of_ones_own_is_not_replaced(name):
    Path(name).write_text("int mine;")
    with pytest.raises(lm.LamellaError, match=f"{name} would destroy"):
        lm.save(dense(), "net.cpp")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "int mine;"}


class Own(nn.Layer):
    def __init__(self, function):
        super().__init__(name="own")
        self.function = function

    def output_shape(self, shape):
        return shape

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (lambda: nn.Standardize(), {}, "not fitted"),
        (lambda: nn.GRU(2, stateful=True), {}, "no state between calls"),
        (lambda: Own(lambda x: x * x.numpy().max()), {}, "'own' .*read a value"),
        (lambda: Own(lambda x: x + ops.normal(x.shape)), {}, "'own' .*random numbers"),
        (lambda: nn.ReLU(), {"max_length": 0}, "max_length"),
        (lambda: nn.ReLU(), {"max_length": {"y": 3}}, "each name in max_length"),
        (lambda: nn.Dense(4096), {"max_length": 10**7}, "smaller max_length|too large"),
        (lambda: nn.ReLU(), {"mask": True}, "options are: max_length"),
    ],
)
def test_refusals(layer, options, message):
    model = nn.Sequential(nn.Input((2, None), kind="sequence"), layer())
    with pytest.raises(lm.LamellaError, match=message):
        lm.save(model, "net.cpp", **options)
    assert not list(Path().iterdir())


def test_the_check_needs_no_fit_and_knows_the_limit(monkeypatch):
    model = nn.Sequential(nn.Input(3), nn.Standardize(), nn.Dense(2))
    formats.check_exportable(model, "cpp")
    monkeypatch.setattr(cpp, "MOST_WEIGHT_BYTES", 16)
    with pytest.raises(lm.LamellaError, match="holds at most"):
        formats.check_exportable(model, "cpp")


def test_convert():
    Path("run").mkdir()
    lm.save(pooled(), "run/model.lamella")
    for length in ("9", "Jet=9"):
        assert "int net_predict(" in run("convert run net.cpp --max-length", length)
        assert "#define NET_INPUT_JET_LENGTH_MAX 9\n" in Path("net.h").read_text()
    for line, message in {
        "net.cpp --max-length Jet=many": "takes a number",
        "net.cpp --max-length 3 --max-length Jet=4": "once for all",
        "net.cpp --max-length Muon=4": "'Jet'",
        "net.cpp --mask": "for an .onnx file",
        "net.onnx --max-length 3": "for a .cpp file",
    }.items():
        assert message in run(f"convert run {line}", status=1)


def test_a_run_with_folds():
    x = normal(60, 2)
    lm.data.write("t.csv", {"a": x[:, 0], "b": x[:, 1], "event": np.arange(60), "y": x[:, 0] > 0})
    Path("run").mkdir()
    Path("run/model.h").write_text("int mine;")
    options = "--folds 2 --fold-by event --epochs 1 --no-report --out run --target cpp"
    assert "model.cpp, model.h" in run(f"train t.csv --label y --features a,b {options}")
    assert "int model_predict(int fold, const float *input" in declarations("run/model.h")[1]
    assert "int model_predict(const float *input" in declarations("run/fold-1/model.h")[1]
    assert [path.read_text() for path in Path("run").glob("earlier-*/*")] == ["int mine;"]
    run("convert run model.cpp")
    for name in ("model.cpp", "model.h"):
        assert Path(name).read_bytes() == Path("run", name).read_bytes()
