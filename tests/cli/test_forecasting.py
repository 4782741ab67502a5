"""Forecasts from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import results, run

import lamella as lm

STEPS = np.arange(600)
#: A daily cycle on a trend, which leaves the range of the training period.
TRUTH = 280 + 3 * np.sin(2 * np.pi * np.arange(610) / 24) + 0.05 * np.arange(610)
TRAIN = "train series.csv --label temp --history 24 --horizon 3 --test 0.2"


def series():
    noise = np.random.default_rng(0).normal(size=(2, 600))
    dates = pd.date_range("2024-01-01", periods=600, freq="h")
    return pd.DataFrame({"date": dates, "temp": TRUTH[:600] + 0.05 * noise[0], "wind": noise[1]})


def table(line):
    return pd.read_csv(io.StringIO(run(line)))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        series().to_csv("series.csv", index=False)
        return folder, run(f"{TRAIN} --epochs 6 --out run")


@pytest.fixture(autouse=True)
def printed(first_run, monkeypatch):
    monkeypatch.chdir(first_run[0])
    return first_run[1]


def test_it_beats_the_last_value_on_a_later_period(printed):
    test, temp = results("run")["test"], series().temp.to_numpy()
    firsts = np.arange(598 - test["samples"], 598)
    errors = [temp[firsts + ahead] - temp[firsts - 1] for ahead in range(3)]
    assert test["last_value_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert test["rmse"] < 0.25 * test["last_value_rmse"]
    assert "of that of repeating the last value" in printed
    cut = f"Entry$ >= {firsts[0] - 24}"
    assert json.loads(run("evaluate run series.csv --json --cut", cut)) == pytest.approx(test)


def test_the_report_has_the_course_over_time_and_the_last_value():
    page, test = Path("run/report.html").read_text(), results("run")["test"]
    assert f"<td>{test['rmse']:#.4g}</td><td>{test['last_value_rmse']:#.4g}</td>" in page
    assert all(text in page for text in ("forecast 3 ahead", "steps ahead", "2024-Jan"))


def test_an_exported_forecast_gives_the_same():
    runtime = pytest.importorskip("onnxruntime")
    model = lm.load("run/model.lamella")
    x = lm.data.windows(series(), model=model).x[-5:].astype("f4")
    lm.save(model, "net.onnx")
    (found,) = runtime.InferenceSession("net.onnx").run(None, {"history": x})
    np.testing.assert_allclose(found, model.predict(x), rtol=1e-6)


def test_rows_say_which_time_they_forecast():
    found = table("predict run series.csv")
    assert list(found) == ["date", "ahead", "temp"]
    hours = (pd.to_datetime(found.date) - pd.Timestamp("2024-01-01")) // pd.Timedelta("1h")
    assert (hours.tolist()[:3], hours.tolist()[-3:]) == ([24, 25, 26], [600, 601, 602])
    assert abs(found.temp - TRUTH[hours]).mean() < 0.3
    series()[-24:].rename(columns={"date": "when"}).to_csv("latest.csv")
    latest = table("predict run latest.csv --time when")
    np.testing.assert_allclose(latest.temp, found.temp[-3:], rtol=1e-6)
    run("predict run series.csv -o out.h5")


def test_columns_may_have_other_names():
    series().rename(columns={"temp": "T"}).to_csv("renamed.csv")
    assert run("predict run renamed.csv --features 'T as temp'") == run("predict run series.csv")
    assert run("evaluate run renamed.csv --features T,wind --label T") == run(
        "evaluate run series.csv"
    )


def test_later_periods_have_no_say_in_the_model_and_the_config_gives_the_run_again():
    series().assign(temp=lambda x: x.temp + 100 * (STEPS > 480)).to_csv("other.csv", index=False)
    run("train run/config.toml --data other.csv --no-report --out again")
    np.testing.assert_equal(
        *(dict(lm.load(f"{x}/model.lamella").state()) for x in ("run", "again"))
    )


def test_several_files_and_targets_with_no_times():
    for name, rows in (("a", slice(200)), ("b", slice(200, 300))):
        series()[rows].drop(columns="date").to_csv(f"part_{name}.csv", index=False)
    run("train 'part_*.csv' --horizon 2 --history 4 --stride 5 --epochs 1 --no-report --out parts")
    assert {"rmse_temp", "last_value_rmse_wind"} <= results("parts")["validation"].keys()
    found = table("predict parts part_a.csv part_b.csv")
    assert list(found) == ["file", "row", "ahead", "temp", "wind"]
    assert found.groupby("file").row.max().tolist() == [201, 101]


def test_a_net_of_ones_own():
    layers = '[{type = "GRU", hidden = 4}, {type = "LastStep"}, {type = "Dense", features = 2}]'
    Path("own.toml").write_text(f"[forecast]\nhistory = 4\nhorizon = 2\n[model]\nlayers = {layers}")
    run("train own.toml --data series.csv --label wind --epochs 1 --no-report")
    assert len(table("predict runs/own series.csv")) == 2 * 597


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --folds 3 --fold-by 'Entry$'", "--test 0.2"),
        (f"{TRAIN} --validation end.csv", "100 rows of"),
        (f"{TRAIN} --history 500", "too short"),
        ("predict run series.csv --friend", "--friend is not for"),
        ("predict run series.csv -o series.csv", "the data"),
    ],
)
def test_mistakes(line, message):
    series()[500:].to_csv("end.csv", index=False)
    assert message in run(line, status=1)
