"""`lamella train` with no config against scikit-learn's HistGradientBoosting, on flat tables.

Both get the same training file and their default settings, and are scored on the same other rows:
by the ROC area (the mean over classes, if there are more than two) or by R².
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets, ensemble, metrics

import lamella as lm

Rows = tuple[np.ndarray, np.ndarray]
TESTED = 10_000


def bundled(load: Callable[..., Rows], rng: np.random.Generator, count: int) -> Rows:
    x, y = load(return_X_y=True)
    order = rng.permutation(len(y))
    return x[order], y[order]


def drawn(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    return (rng.logistic(size=len(logits)) < logits).astype(int)


def tariff(rng: np.random.Generator, count: int) -> Rows:
    """Sharp thresholds in 6 of 25 columns."""
    x = rng.gamma(2, 1, (count, 25))
    y = np.select([x[:, 0] < 1, x[:, 0] < 2.2, x[:, 1] < 1.5], [3, 0, 2], -1.0)
    y += 2 * (x[:, 2] > 3) * (x[:, 3] < 2) + 0.5 * np.minimum(x[:, 4], 2) - (x[:, 5] % 2 < 1)
    return x, y + rng.normal(0, 0.5, count)


def selection(rng: np.random.Generator, count: int) -> Rows:
    """Cuts on energies with heavy tails, and a second jet that is -999 where there is none."""
    pt, eta = 2e4 * (1 + rng.pareto(2.5, (count, 4))), rng.normal(0, 1.5, (count, 4))
    mass, jets = rng.lognormal(4.6, 0.5, count), rng.poisson(2, count)
    logits = 2.5 * (abs(mass - 125) < 15) + 1.5 * (pt[:, 0] > 3e4) * (abs(eta[:, 0]) < 1.2) - 2
    logits += (jets > 1) * (abs(eta[:, 1] - eta[:, 2]) - 1.5) + np.log(pt[:, 2] / pt[:, 3])
    pt[jets < 2, 1] = eta[jets < 2, 1] = -999
    x = np.column_stack([pt, eta, mass, jets, rng.standard_cauchy((count, 10))])
    return x, drawn(rng, logits)


def sales(rng: np.random.Generator, count: int) -> Rows:
    """Categories as whole numbers, which act on each other, and empty cells."""
    shop, item, day = (rng.integers(0, kinds, count) for kinds in (60, 15, 7))
    price, others = rng.lognormal(0, 0.5, count), rng.normal(size=(count, 8))
    y = rng.normal(size=60)[shop] - rng.uniform(0, 3, 15)[item] * np.log(price)
    y += (day > 4) * rng.normal(size=15)[item] + 0.5 * abs(others[:, 0])
    others[rng.random(others.shape) < 0.1] = np.nan
    return np.column_stack([shop, item, day, price, others]), y + rng.normal(0, 0.5, count)


def tree(rng: np.random.Generator, count: int) -> Rows:
    """The sum of ten random decision trees of depth 3, which is what boosting assumes."""
    x = rng.normal(size=(count, 30))

    def grown(depth: int) -> Any:
        if not depth:
            return rng.normal(0, 0.8)
        return np.where(x[:, rng.integers(15)] > rng.normal(0, 0.7), *map(grown, [depth - 1] * 2))

    return x, drawn(rng, sum(map(grown, [3] * 10)))


def clusters(rng: np.random.Generator, count: int) -> Rows:
    """Three classes, in 10 of 30 columns."""
    options = {"n_informative": 10, "n_classes": 3, "n_clusters_per_class": 3, "flip_y": 0.03}
    x, y = datasets.make_classification(count, 30, random_state=rng.integers(99), **options)
    return x, y


#: What gives each table's rows, and how many of them are for training.
TABLES: dict[str, tuple[Callable[[np.random.Generator, int], Rows], int]] = {
    "breast cancer": (partial(bundled, datasets.load_breast_cancer), 400),
    "diabetes": (partial(bundled, datasets.load_diabetes), 310),
    "digits": (partial(bundled, datasets.load_digits), 1250),
    "wine": (partial(bundled, datasets.load_wine), 125),
    "clusters": (clusters, 3000),
    "small tariff": (tariff, 1000),
    "large tariff": (tariff, 20_000),
    "small selection": (selection, 2000),
    "large selection": (selection, 50_000),
    "sales": (sales, 8000),
    "small tree": (tree, 3000),
    "large tree": (tree, 30_000),
}


def score(y: np.ndarray, predicted: np.ndarray, classes: bool) -> float:
    if not classes:
        return float(metrics.r2_score(y, predicted))
    each = [metrics.roc_auc_score(y == label, column) for label, column in enumerate(predicted.T)]
    return float(np.mean(each))


def by_lamella(x: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        for name, rows, label in (("train", x, {"target": y}), ("test", test, {})):
            columns = {f"column_{index}": column for index, column in enumerate(rows.T)}
            lm.data.write(Path(folder, f"{name}.csv"), columns | label)
        for line in ("train train.csv --no-report --out run", "predict run test.csv -o scores.npy"):
            command = [sys.executable, "-m", "lamella", *line.split()]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return np.asarray(np.load(Path(folder, "scores.npy")))


def by_trees(x: np.ndarray, y: np.ndarray, test: np.ndarray, classes: bool) -> Any:
    if classes:
        return ensemble.HistGradientBoostingClassifier(random_state=0).fit(x, y).predict_proba(test)
    return ensemble.HistGradientBoostingRegressor(random_state=0).fit(x, y).predict(test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the tables with one of these in their name")
    parser.add_argument("--seed", type=int, default=0, help="decides the tables and their split")
    options = parser.parse_args()
    print(
        f"{'table':16}{'rows':>7}{'score':>10}{'Lamella':>9}{'trees':>8}{'lead':>9}{'seconds':>9}"
    )
    leads = []
    for name, (make, count) in TABLES.items():
        if options.words and not any(word in name for word in options.words):
            continue
        x, y = make(np.random.default_rng(options.seed), count + TESTED)
        given, classes, start = (x[:count], y[:count], x[count:]), y.dtype.kind == "i", time.time()
        ours, seconds = score(y[count:], by_lamella(*given), classes), time.time() - start
        theirs = score(y[count:], by_trees(*given, classes), classes)
        leads.append(ours - theirs)
        figures = f"{ours:9.4f}{theirs:8.4f}{leads[-1]:+9.4f}{seconds:9.1f}"
        print(f"{name:16}{count:7}{'ROC area' if classes else 'R2':>10}{figures}", flush=True)
    print(f"The mean lead is {np.mean(leads):+.4f}, and the least {min(leads):+.4f}.")


if __name__ == "__main__":
    main()
