"""The HTML report, its overtraining test, and the TensorBoard files."""

import struct
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score
from support import assert_close, normal
from tensorboardX.proto.event_pb2 import Event

import lamella as lm
from lamella import nn
from lamella.train.callbacks import TensorBoard
from lamella.train.metrics import Rejection
from lamella.train.report import findings, outputs, sections, write_report
from lamella.train.report.findings import Distribution, compare

X = normal(400, 4)
LABELS = (X[:, 0] + normal(400) > 0).astype(int)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []

    def after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]

    def says(self, words):
        return any(words in text for text in self.texts)


@pytest.fixture
def reported(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "_PROFILE_SECONDS", 0)

    def report(trainer, train, test=None, history=None):
        write_report(tmp_path / "report.html", trainer, history, train, test)
        page = Page(tmp_path / "report.html")
        assert all(link.startswith(("#", "data:")) for link in page.links)
        assert not {"script", "link"} & set(page.tags)
        return page

    return report


def test_a_weighted_binary_report_with_awkward_names(reported):
    names = ("_<script>b</script>", r"$\notacommand$ 信号")
    weights = np.where(np.arange(400) % 10, 1.5, -0.5)
    data = lm.data.Dataset(X, LABELS, weights, classes=names, feature_names=["<i>", *"bcd"])
    train, test = data.split(0.5, shuffle=False)
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2)), "cross_entropy")
    history = trainer.fit(train, epochs=2, validation=test)
    before = trainer.model.state()
    page = reported(trainer, train, test, history)
    area = trainer.evaluate(test, metrics=["roc_auc"])["roc_auc"]
    assert float(page.after("roc_auc", 2)[1]) == pytest.approx(area, abs=1e-4)
    assert {"Learning curves", "ROC", "Confusion, test data", "backward", *names} <= {*page.texts}
    assert page.says(f"{names[0]}, test") and "i" not in page.tags
    kept = weights[200:][LABELS[200:] == 1]
    assert page.after("p-value", 3)[2] == str(round(kept.sum() ** 2 / (kept**2).sum()))
    assert page.texts.count("compatible") == 2
    np.testing.assert_equal(trainer.model.state(), before)
    order = list(map(page.texts.index, ["roc_auc", "rejection@0.9", "accuracy"]))
    assert order == sorted(order) and page.after("accuracy", 3)[2] == "majority_baseline"
    assert {"Calibration, test data", "always the commonest class"} <= {*page.texts}
    assert {*page.after("error", 12)[::3]} == {"<i>", *"bcd"} and not page.says("balanced")


@pytest.mark.parametrize(
    ("method", "noted"), [("undersample", {}), ("weights", {"class_shares": []})]
)
@pytest.mark.parametrize("by_command", [False, True])
def test_the_calibration_is_for_the_classes_as_they_were_balanced(method, noted, by_command):
    data = lm.data.Dataset(X, (X[:, 0] > 1).astype(int), 1 + 3.0 * (X[:, 0] > 1))
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2)), "cross_entropy")
    balanced = data.balanced(method, seed=0)
    if by_command:
        trainer.model.metadata |= {"balanced": True} | noted
    given = data if by_command else balanced
    found = trainer.evaluate(given, metrics=[findings.Findings(None)])["findings"]
    shares = outputs.balanced_shares(trainer.model, "output", given, found)
    assert shares[1] / shares[0] == pytest.approx(1 if method == "weights" else 4)


def test_a_net_that_learnt_its_samples_is_found_out(reported):
    x, y = normal(400, 60), LABELS
    model = nn.Sequential(nn.Input(60), nn.Dense(64), nn.ReLU(), nn.Dense(1))
    trainer = lm.Trainer(model, "binary_cross_entropy", lm.optim.Adam(0.02))
    trainer.fit(x[:200], y[:200], epochs=10)
    page = reported(trainer, (x[:200], y[:200]), (x[200:], y[200:]))
    assert page.texts.count("they differ") == 2
    area = roc_auc_score(y[200:], model.predict(x[200:], raw=True))
    assert float(page.after("roc_auc", 2)[1]) == pytest.approx(area, abs=1e-4)


def test_several_outputs_without_test_data_or_a_plan(reported, monkeypatch):
    monkeypatch.setattr(findings, "ROWS", 50)
    start = nn.Input(4)
    sizes = {"kind": 3, "energy": 1, "other": 2}
    model = nn.Model(start, [nn.Dense(size, name=name)(start) for name, size in sizes.items()])
    losses = {"kind": "cross_entropy", "energy": "mse", "other": lambda x, y: x[:, 0] - y}
    targets = {"kind": X[:, :3].argmax(1), "energy": X[:, 0], "other": X[:, 1]}
    page = reported(lm.Trainer(model, losses, plan=False), (X, targets))
    assert {"Output kind", "Score of class 2", "Residuals of target", "energy_r2"} <= {*page.texts}
    assert all(map(page.says, ("no targets that are labels", "Without test data", "Not measured")))
    assert "Overtraining test" not in page.texts
    assert {"For the output kind", "fall in ROC area", "fall in R\u00b2"} <= {*page.texts}


def test_the_steps_of_one_sample_count_as_one_in_the_overtraining_test(reported):
    x, mask = normal(20, 1, 9), np.broadcast_to(np.arange(9) < 6, (20, 9))
    y = np.broadcast_to(np.where(np.arange(9) < 6, np.arange(9) % 2, -1), (20, 9))
    model = nn.Sequential(nn.Input((1, None), kind="sequence"), nn.Dense(2))
    page = reported(lm.Trainer(model, "dice"), (x, y, None, mask), (x[:8], y[:8], None, mask[:8]))
    assert page.after("p-value", 3) == ["class 1", "20", "8"]
    assert "dice" in page.texts


def test_a_first_class_that_is_named_signal_is_the_signal(reported):
    data = lm.data.Dataset(X, LABELS, classes=["Signal", "Background"])
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(1)), "binary_cross_entropy")
    page = reported(trainer, data)
    rejection = trainer.evaluate(data, metrics=[Rejection(0.9, signal=0)])["rejection_0@0.9"]
    assert float(page.after("rejection@0.9", 1)[0]) == pytest.approx(rejection, abs=1e-4)
    assert "Score of Signal" in page.texts


def test_a_regression_on_the_labels_of_two_classes_is_a_classifier(reported):
    model = nn.Sequential(nn.Input(4), nn.Dense(1, init=1))
    model.class_names, scores = ("Background", "Signal"), X.sum(1)
    page = reported(lm.Trainer(model, "mse"), (X, LABELS))
    found = [float(page.after(name, 1)[0]) for name in ("roc_auc", "accuracy")]
    expected = [roc_auc_score(LABELS, scores), np.mean((scores > 0.5) == LABELS)]
    assert found == pytest.approx(expected, abs=1e-4)
    assert {"ROC", "fall in ROC area"} <= {*page.texts} and "probability" not in page.texts
    values = lm.Trainer(model, "mse").evaluate(X, scores, metrics=[findings.Findings("bs")])
    assert isinstance(values["findings"], findings.Regressed)


@pytest.mark.parametrize("names", [("b", "s"), ("s", "b")])
def test_probabilities_are_drawn_as_they_are(names):
    model = nn.Sequential(nn.Input(4), nn.Dense(1), nn.Sigmoid())
    trainer = lm.Trainer(model, lambda x, y: (x[:, 0] - y) ** 2)
    data = lm.data.Dataset(X, LABELS, classes=names)
    found = trainer.evaluate(data, metrics=[findings.Findings(names)])["findings"]
    label, second = names.index("s"), model.predict(X)[:, 0]
    drawn = found.as_predicted(label, found.distributions(label)[0]).values
    assert_close(np.sort(drawn), np.unique(second if label else 1 - second))


def test_test_data_of_one_class(reported):
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2)), "cross_entropy")
    page = reported(trainer, (X, LABELS), (X[:1], LABELS[:1]))
    assert page.after("roc_auc", 2)[1] == "not defined" and page.says("only one class")


def test_fit_writes_the_report(tmp_path):
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(1)), "mse")
    trainer.model.metadata["target_names"] = ["<E>"]
    trainer.fit(X, X[:, 0], validation=0.25, out=tmp_path, report=True)
    page = Page(tmp_path / "report.html")
    assert page.after("samples", 2) == ["300", "100"] and "Residuals of <E>" in page.texts


@pytest.mark.parametrize("shift", [0, 0.2, 0.6])
def test_kolmogorov_smirnov_with_weights_as_repeats(shift):
    first, second = np.round(normal(300), 1), np.round(normal(200) + shift, 1)
    parts = [Distribution(*np.unique(x, return_counts=True), len(x)) for x in (first, second)]
    distance = stats.ks_2samp(first, second).statistic
    assert_close(compare(*parts), [distance, special.kolmogorov(distance * np.sqrt(120))])


def events(folder):
    """A record is its length, a checksum, the event and another checksum."""
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            yield Event.FromString(content[12 : 12 + size])
            content = content[16 + size :]


def test_tensorboard_files_of_a_resumed_run(tmp_path):
    for epochs in (1, 2):
        lm.seed(0)
        model = nn.Sequential(nn.Input(4), nn.Dense(2))
        history = lm.Trainer(model, "cross_entropy", metrics=["accuracy", "confusion"]).fit(
            X,
            LABELS,
            epochs=epochs,
            batch_size=100,
            validation=(X, LABELS),
            callbacks=[TensorBoard(every=3)],
            out=tmp_path,
        )
    logged = {}
    for event in events(tmp_path / "tensorboard"):
        for value in event.summary.value:
            logged.setdefault(value.tag, []).append((event.step, value.simple_value))
    for tag, key in (("training/loss", "loss"), ("validation/accuracy", "val_accuracy")):
        assert_close(logged[tag], list(zip((4, 8), history[key], strict=True)))
    assert_close(logged["progress/lr"], [(3, 1e-3), (6, 1e-3)])


def test_tensorboard_needs_a_folder():
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2)), "cross_entropy")
    with pytest.raises(lm.LamellaError, match="needs a folder"):
        trainer.fit(X, LABELS, callbacks=[TensorBoard()])


def test_a_missing_matplotlib_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(1)), "mse")
    with pytest.raises(lm.LamellaError, match="pip install 'matplotlib>="):
        trainer.fit(X, X[:, 0], out=tmp_path, report=True)
    assert trainer.optimizer.steps == 0
