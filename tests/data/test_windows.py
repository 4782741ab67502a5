"""Windows over time series, against slices that are taken by hand."""

import tracemalloc

import datafiles
import numpy as np
import pandas as pd
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import LamellaError
from lamella.data import windows

# Each value says which row and which column it is.
SERIES = np.arange(200.0)[:, None] + [0, 0.25, 0.5]
HOURS = pd.date_range("2024-01-01", periods=200, freq="h")
AUTUMN = pd.date_range("2024-10-25", periods=200, freq="h", tz="Europe/Berlin")


def frame(rows=slice(None), shift=0):
    return pd.DataFrame({"date": HOURS} | dict(zip("abc", SERIES.T + shift, strict=True))).iloc[
        rows
    ]


def rows_of(data):
    return set(np.concatenate([data.x[:, 0], data.y[:].reshape(len(data), -1)], 1).astype(int).flat)


@pytest.mark.parametrize(("history", "horizon", "stride"), [(1, 1, 1), (5, 3, 1), (7, 2, 4)])
def test_the_windows_are_slices(history, horizon, stride):
    data = windows(SERIES, history, horizon, stride=stride, features=[2, 0], label=[1, 2])
    ends = range(history, 200 - horizon + 1, stride)
    np.testing.assert_array_equal(data.x, [SERIES[n - history : n, [2, 0]].T for n in ends])
    np.testing.assert_array_equal(data.y, [SERIES[n : n + horizon, 1:].T for n in ends])
    np.testing.assert_array_equal(data.times, [range(n, n + horizon) for n in ends])
    np.testing.assert_array_equal(data.x[-1], data.x[:][-1])
    np.testing.assert_array_equal(data.last_values()[:, 0, -1], [n - 0.75 for n in ends])
    for batch in data.batches(16, shuffle=True, seed=1):
        np.testing.assert_array_equal(batch.x, data.x[batch.rows])


def sources(folder):
    np.save(folder / "a.npy", SERIES)
    frame().to_csv(folder / "a.csv")
    frame().to_parquet(folder / "a.parquet")
    columns = dict(zip("abc", SERIES.T, strict=True))
    datafiles.tree(folder / "a.root", columns)
    datafiles.hdf5(folder / "a.h5", columns)
    yield from (folder / f"a.{kind}" for kind in ("npy", "csv", "parquet", "root", "h5"))
    yield from (np.load(folder / "a.npy", mmap_mode="r"), SERIES.tolist(), columns)
    yield from (frame(), frame().set_index("date"), frame().astype({"date": str}))


@pytest.mark.parametrize("memory", [None, 1000])
def test_all_sources_give_the_same(tmp_path, memory):
    expected = windows(SERIES, 4, 2)
    for source in sources(tmp_path):
        data = windows(source, 4, 2, memory=memory)
        assert isinstance(data, lm.data.Dataset)
        np.testing.assert_array_equal(data.x, expected.x)
        np.testing.assert_array_equal(data.y, expected.y)
        if isinstance(source, pd.DataFrame) or str(source).endswith((".csv", ".parquet")):
            np.testing.assert_array_equal(data.times[:, 0], HOURS[4:-1])


def test_one_target_has_no_axis():
    assert windows(SERIES[:, 0], 4, 2).label_shape == (2,)
    assert windows(frame().set_index("date")["a"], 4, 2).label_names == ["a"]
    data = windows(frame(), 4, label="b", features=["a", "2 * c"])
    assert (data.shapes, data.label_shape, data.label_kind) == ((2, 4), (1,), "number")


def test_no_window_spans_two_series_a_gap_or_a_missing_value(tmp_path):
    first = frame(np.r_[0:30, 33:60]).copy()
    first.loc[45, "c"] = np.nan
    first.to_csv(tmp_path / "1.csv", index=False)
    frame(slice(60, 80)).to_csv(tmp_path / "2.csv", index=False)
    data = windows(tmp_path / "*.csv", 4, 2, label="a", cut="a != 10")
    stretches = [(0, 10), (11, 30), (33, 45), (46, 60), (60, 80)]
    assert data.y[:, 0].tolist() == [n for a, b in stretches for n in range(a + 4, b - 1)]
    np.testing.assert_array_equal(data.times, HOURS.to_numpy()[data.y[:].astype(int)])
    assert len(windows(first, 4, 2, features="a", time="none")) == len(first) - 5
    assert windows(frame(), 4, time="none").feature_names == ["a", "b", "c"]
    assert len(windows(frame(), 4, 2, time="none", features="a", cut="a != 10")) == 199 - 10


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (frame(np.r_[0:50, 20:70]), {}, "row 50: .* goes back from 2024-01-03T01"),
        (frame(np.r_[0:50, 49:70]), {}, "row 50: .* twice"),
        (frame(slice(None, None, -1)), {}, "newest row comes first"),
        (frame().assign(date=HOURS.where(HOURS.hour != 5)), {}, "row 5: .* is missing"),
        (frame().assign(date="noon"), {"time": "date"}, "'noon'"),
        (frame(HOURS.hour < 5), {}, "longest unbroken stretch has 5 .* 'none'"),
        (frame().assign(date="noon"), {}, "'noon'.* 'none'"),
        (frame().assign(date=HOURS[::-1].strftime("%b %d, %Y %H:%M")), {}, "newest row"),
        (frame().assign(date=np.arange(200) // 100), {}, "twice.* several series"),
        (frame().assign(date=np.arange(200) * 77 % 200), {}, "goes back"),
        (frame(np.arange(200) // 2).set_index(["b", "date"]), {}, "twice"),
        (frame().assign(date=AUTUMN.tz_localize(None)), {}, "daylight saving"),
        ([frame(), frame(slice(None, None, 2))], {}, "series 1 are 2 h apart"),
        (frame(), {"label": "d"}, "no column 'd'"),
        (frame(), {"time": "when"}, "'when'"),
        (SERIES, {"time": np.arange(5)}, "200 rows came with times"),
        (SERIES, {"label": 3}, "a column of the array"),
        (SERIES, {"label": np.arange(200) % 2}, "columns of the series"),
        (SERIES, {"stride": 0}, "stride"),
        (SERIES[None], {}, "as a list"),
        (SERIES[:5], {}, "takes 6 rows"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(LamellaError, match=message):
        windows(source, 4, 2, **options)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    "source",
    [
        SERIES,
        [frame(), frame(slice(40, 190), 0.125)],  # Two stations at the same time.
        [frame(slice(100, None)), frame(slice(100))],
    ],
)
def test_all_splits_go_in_time_order(source, stride):
    data = windows(source, 6, 3, stride=stride)
    folds = list(data.folds(3))
    for earlier, later in [data.split(), data.split(0.5, seed=4), data.split()[0].split(), *folds]:
        assert max(rows_of(earlier)) < min(rows_of(later))
        assert earlier.shared_rows(later) is None
    assert len(set().union(*(map(bytes, later.y[:]) for _, later in folds))) == sum(
        len(later) for _, later in folds
    )
    earlier, later = data.split(0.7)
    assert len(earlier) / (len(earlier) + len(later)) == pytest.approx(0.7, abs=0.02)
    assert len(data) - len(earlier) - len(later) <= 2 * 8


def test_series_without_times_are_each_split():
    earlier, later = windows([SERIES, SERIES[:100] + 1000], 4, 2).split()
    for own in (range(200), range(1000, 1100)):
        assert max(rows_of(earlier) & set(own)) < min(rows_of(later) & set(own))


def test_a_series_that_is_too_short_is_not_split():
    with pytest.raises(LamellaError, match="too short"):
        windows(SERIES[:15], 6, 2).split()


def test_overlapping_windows_are_noticed(tmp_path):
    data = windows(SERIES, 6, 2)
    first, second = data.selected(np.arange(193) < 100), data.selected(np.arange(193) >= 100)
    assert first.shared_rows(second) == "7 rows of the array"
    frame().to_csv(path := tmp_path / "a.csv", index=False)
    frame(slice(90, None)).to_csv(tmp_path / "b.csv", index=False)
    plain = frame().drop(columns="date")
    for early, late in [
        (lambda n: windows(SERIES[:n], 6), windows(SERIES[90:], 4)),
        (lambda n: windows(plain[:n], 6), windows(plain[90:], 4)),
        (lambda n: windows(path, 6, cut=f"a < {n}"), windows(path, 4, cut="a >= 90")),
        (lambda n: windows(path, 6, cut=f"a < {n}"), windows(tmp_path / "b.csv", 4)),
        (lambda n: windows(path, 6, cut=f"a < {n}"), lm.data.load(path, cut="a >= 90")),
    ]:
        assert early(92).shared_rows(late).startswith("2 rows of ")
        assert late.shared_rows(early(100)) is not None
        assert early(90).shared_rows(late) is None
    assert windows(frame(), 6).shared_rows(windows(frame(shift=0.1), 6)) is None
    with pytest.raises(LamellaError, match="in the training data too"):
        trainer().fit(first, validation=second)


@pytest.mark.parametrize(
    ("times", "next_ones"),
    [
        (np.arange(0, 20, 2), [20, 22]),
        (np.arange(10) / 10, [1.0, 1.1]),
        (pd.date_range(end="2024-01-01", periods=10, freq="MS"), ["2024-02-01", "2024-03-01"]),
        (pd.date_range(end="2024-01-31", periods=10, freq="ME"), ["2024-02-29", "2024-03-31"]),
        (pd.date_range(end="2024-01-31", periods=10, freq="BME"), ["2024-02-29", "2024-03-29"]),
        (pd.date_range(end="2024-04-01", periods=10, freq="BMS"), ["2024-05-01", "2024-06-03"]),
        (pd.date_range(end="2024-01-31", periods=10, freq="30D"), ["2024-03-01", "2024-03-31"]),
        (
            pd.date_range(end="2024-01-01", periods=10, freq="MS", tz="CET").tz_convert("UTC"),
            ["2024-01-31T23:00:00", "2024-02-29T23:00:00"],
        ),
        (pd.date_range(end="2024-03-31", periods=10, tz="CET"), ["2024-04-01", "2024-04-02"]),
        (pd.date_range(end="2023-01-01", periods=10, freq="YS"), ["2024-01-01", "2025-01-01"]),
        (
            pd.date_range(end="2024-01-01", periods=10, freq="100ms"),
            ["2024-01-01T00:00:00.100", "2024-01-01T00:00:00.200"],
        ),
    ],
)
def test_the_last_window_forecasts_past_the_end(times, next_ones):
    data = windows(SERIES[:10], 4, 2, stride=4, time=times, label=False)
    assert data.x[:, 0, -1].tolist() == [5, 9]
    assert data.times[-1].astype(str).tolist() == list(map(str, next_ones))


@pytest.mark.parametrize(
    ("spelling", "frequency"),
    [
        ("%Y-%m", "MS"),
        ("%d.%m.%Y %H:%M:%S", "h"),
        ("%-m/%-d/%Y %-H:%M", "h"),
        ("%d/%m/%Y", "D"),
        ("%m/%d/%Y", "MS"),
        ("%d/%m/%Y", "MS"),
        ("%m/%d/%y", "D"),
        ("%d/%m/%y", "YS"),
        ("%y-%m-%d", "D"),
        ("%m/%d/%Y %I:%M %p", "h"),
        ("%B %-d, %Y", "D"),
        ("%d-%b-%y", "D"),
        ("%b %Y", "MS"),
        ("%Y%m", "MS"),
        ("%Y%m%d", "D"),
        ("%Y%m%d%H", "h"),
    ],
)
def test_dates_as_people_write_them(spelling, frequency, tmp_path):
    dates = pd.date_range("2004-01-01", periods=60, freq=frequency)
    table = pd.DataFrame({"date": dates.strftime(spelling), "a": SERIES[:60, 1]})
    table.to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_array_equal(windows(tmp_path / "a.csv", 1).times[:, 0], dates[1:])


def test_a_time_in_several_columns_or_in_a_saved_index(tmp_path):
    values, days = {"a": SERIES[:, 0]}, {"day": HOURS.strftime("%d.%m.%Y")}
    fields = {name: getattr(HOURS, name) for name in ("year", "month", "day", "hour")}
    for parts in (days | {"time": HOURS.strftime("%H:%M")}, days | {"hour": HOURS.hour}, fields):
        pd.DataFrame(parts | values).to_csv(tmp_path / "a.csv", index=False)
        data = windows(tmp_path / "a.csv", 1)
        assert data.feature_names == ["a"]
        np.testing.assert_array_equal(data.times[:, 0], HOURS[1:])
    for name in (None, "Date"):
        pd.DataFrame(values, HOURS.rename(name)).to_parquet(tmp_path / "a.parquet")
        np.testing.assert_array_equal(windows(tmp_path / "a.parquet", 1).times[:, 0], HOURS[1:])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
def test_trading_days_have_no_gaps_and_keep_their_dates(zone, tmp_path):
    days = pd.bdate_range(end="2024-05-03", periods=202).delete([50, 51])
    table = frame().assign(date=days.tz_localize(zone))
    table.to_csv(tmp_path / "a.csv", index=False)
    for source in (table, tmp_path / "a.csv"):
        np.testing.assert_array_equal(windows(source, 6, 2).times[:, 0], days[6:-1])
    assert len(windows(table.drop(range(100, 110)), 6, 2)) == 190 - 2 * 7
    (one := trainer()).fit(windows(table, 6, 2))
    latest = windows(table[-6:], model=one.model, label=False)
    assert latest.times.astype(str).tolist() == [["2024-05-06", "2024-05-07"]]


def trainer():
    lm.seed(0)
    layers = nn.Standardize(), nn.Dense(6), nn.Reshape((3, 2)), nn.TargetScale()
    return lm.Trainer(nn.Sequential(nn.Input((3, 6)), *layers), "mse")


def trained(series, **options):
    (one := trainer()).fit(windows(series, 6, 2), epochs=2, validation=0.2, **options)
    return {name: np.array(values) for name, values in one.model.state().items()}


def test_the_validation_period_has_no_say_in_the_weights_or_the_transforms():
    changed = SERIES.copy()
    changed[160:] *= 50
    np.testing.assert_equal(trained(changed), trained(SERIES))


def test_a_run_resumes_to_the_same_bits_and_on_no_other_series(tmp_path):
    class Crash(lm.callbacks.Callback):
        def on_step(self, run):
            if run.updates == 7:
                raise MemoryError

    with pytest.raises(MemoryError):
        trained(SERIES, out=tmp_path, checkpoint_steps=3, callbacks=[Crash()])
    with pytest.raises(LamellaError, match="fingerprint"):
        trained(SERIES + (SERIES == 50), out=tmp_path)
    np.testing.assert_equal(trained(SERIES, out=tmp_path), trained(SERIES))


def test_a_model_remembers_its_windows(tmp_path):
    (one := trainer()).fit(windows(frame(), 6, 2))
    lm.save(one.model, tmp_path / "net.lamella")
    model = lm.load(tmp_path / "net.lamella")
    data = windows(frame()[["c", "a", "date", "b"]], model=model, label=False)
    np.testing.assert_allclose(
        model.predict(data)[-1], model.predict(SERIES[None, -6:].swapaxes(1, 2))[0], rtol=1e-5
    )
    with pytest.raises(LamellaError, match="in that order"):
        windows(frame(), model=model, features=["b", "a", "c"], label=False)
    with pytest.raises(LamellaError, match="the model are 1 h apart"):
        windows(frame(slice(None, None, 3)), model=model)


def test_memory_does_not_grow_with_the_window():
    series = np.zeros(100_000, "f4")  # All of its windows would take 800 MB.
    tracemalloc.start()
    try:
        training, validation = windows(series, 2000, 10).split()
        training.fingerprint()
        training.shared_rows(validation)
        next(training.batches(32, shuffle=True))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6
