"""tests/root/test_deploying_with_root.py builds the files that the guide shows."""

import manual


def test_the_guide_shows_the_examples_as_they_are():
    blocks = manual.blocks("docs/deploying.md")
    shown = [text for language, text in blocks if language not in ("sh", "text")]
    files = (manual.ROOT / "examples/deploy").glob("*.*")
    assert sorted(shown) == sorted(path.read_text("utf-8") for path in files)
