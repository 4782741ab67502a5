"""The limits that all readers of strangers' files share."""

import io
import struct
import tracemalloc
import zipfile

import pytest

from lamella.core.errors import FormatError
from lamella.formats import limits


def packed(entries, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return stream


@pytest.fixture(scope="module")
def bomb():
    return packed({"zeros": bytes(limits.ALWAYS_UNPACKED + 1)}).getvalue()


def test_an_archive_gives_its_entries():
    archive = limits.Archive(packed({"a.txt": b"one", "folder/": b"", "folder/b": b""}))
    assert archive.names == ["a.txt", "folder/b"]
    assert (archive.read("a.txt"), archive.read("folder/b")) == (b"one", b"")
    with pytest.raises(FormatError, match="it has no c"):
        archive.read("c")


def test_a_zip_bomb_is_refused(bomb):
    with pytest.raises(FormatError, match="would unpack to 16,777,217 bytes"):
        limits.Archive(io.BytesIO(bomb)).read("zeros")


def test_a_bomb_that_understates_its_size_is_not_unpacked(bomb):
    lie = bomb.replace(struct.pack("<I", limits.ALWAYS_UNPACKED + 1), struct.pack("<I", 10))
    tracemalloc.start()
    with pytest.raises(FormatError, match="zeros is truncated or damaged"):
        limits.Archive(io.BytesIO(lie)).read("zeros")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_entries_share_one_allowance(monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 150_000)
    archive = limits.Archive(packed({"a": bytes(100_000), "b": bytes(100_000)}))
    archive.read("a")
    with pytest.raises(FormatError, match="b would unpack"):
        archive.read("b")


@pytest.mark.parametrize("name", ["../up", "/root", "a/../../b", "..\\up", "C:\\x", "C:x"])
def test_paths_that_leave_the_folder_are_refused(name, tmp_path):
    with pytest.raises(FormatError, match="leaves its folder"):
        limits.Archive(packed({name: b"x"}))
    with pytest.raises(FormatError, match="leaves its folder"):
        limits.side_file(tmp_path, name)


def test_only_bounded_compression_is_taken():
    with pytest.raises(FormatError, match="neither stored nor deflated"):
        limits.Archive(packed({"a": b"x"}, zipfile.ZIP_BZIP2))


def test_every_truncation_of_an_archive_is_refused():
    whole = packed({"a": b"abc" * 50}).getvalue()
    for length in range(len(whole)):
        with pytest.raises(FormatError):
            limits.Archive(io.BytesIO(whole[:length])).read("a")


def test_side_files_stay_inside_their_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "w.bin").touch()
    (tmp_path / "other").touch()
    (folder / "link").symlink_to(tmp_path / "other")
    assert limits.side_file(folder, "sub/w.bin") == (folder / "sub" / "w.bin").resolve()
    with pytest.raises(FormatError, match="a link that leaves"):
        limits.side_file(folder, "link")
    for name in ("sub", "absent", "x" * 5000):
        with pytest.raises(FormatError, match="which is not in"):
            limits.side_file(folder, name)


@pytest.mark.parametrize("shape", [(2**16, 2**16), (0, 2**40), (3, -1), (1,) * 9])
def test_absurd_shapes_are_refused(shape):
    limits.check_shape("a weight", (3, None, 0))
    with pytest.raises(FormatError, match="a weight"):
        limits.check_shape("a weight", shape)


def test_json_is_bounded_in_depth_and_strings_do_not_count():
    assert limits.parse_json("it", b'["\\"' + b"[" * 100 + b'"]') == ['"' + "[" * 100]
    with pytest.raises(FormatError, match="64 levels"):
        limits.parse_json("it", b"[" * 100_000)
    with pytest.raises(FormatError, match="500,001 lists and objects"):
        limits.parse_json("it", b"[" + b"[]," * 500_000)
    with pytest.raises(FormatError, match="not UTF-8"):
        limits.parse_json("it", b"\xff")
