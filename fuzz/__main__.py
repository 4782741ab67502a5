"""Coverage-guided fuzzing of the model readers: python -m fuzz [FORMAT] [--seconds N].

The targets are in tests/fuzzing.py. An input that crashes, hangs or exhausts memory is kept in
build/fuzz/, and `python -m fuzz FORMAT --replay FILE` runs it again.
"""

import argparse
import gc
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from types import FunctionType

import atheris

from lamella.formats import limits

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

import fuzzing  # noqa: E402

_SECONDS_PER_INPUT = 20
_MEGABYTES = 2048


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("format", nargs="?", choices=fuzzing.TARGETS, help="default: each")
    parser.add_argument("--seconds", type=int, default=60, help="for each format")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.format is None:
        # libFuzzer ends its process, so each format needs one of its own.
        command = [sys.executable, "-m", "fuzz", f"--seconds={options.seconds}"]
        failed = [name for name in fuzzing.TARGETS if subprocess.call([*command, name], cwd=ROOT)]
        print(f"Findings in: {', '.join(failed)}" if failed else "No findings.")
        return bool(failed)
    limits.MAX_ELEMENTS = fuzzing.FEW_ELEMENTS
    target = fuzzing.TARGETS[options.format]
    with tempfile.TemporaryDirectory() as scratch:
        if options.replay:
            print(fuzzing.exercise(target, options.replay.read_bytes(), Path(scratch)))
        else:
            fuzz(options.format, target, options.seconds, Path(scratch))
    return 0


def fuzz(name: str, target: fuzzing.Target, seconds: int, scratch: Path) -> None:
    corpus = ROOT / "build" / "fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds(scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)
        fuzzing.exercise(target, seed, scratch)  # Imports are slow, and must not count.
    instrument_formats()
    flags = [
        f"-max_total_time={seconds}",
        f"-timeout={_SECONDS_PER_INPUT}",
        f"-rss_limit_mb={_MEGABYTES}",
        f"-artifact_prefix={corpus}-",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup(
        [sys.argv[0], *flags, str(corpus)],
        lambda content: fuzzing.exercise(target, content, scratch),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


def mutate(content: bytes, longest: int, seed: int) -> bytes:
    """libFuzzer's own mutations know nothing of numbers and names in text."""
    generator = random.Random(seed)
    if generator.random() < 0.5:
        return atheris.Mutate(content, longest)
    return fuzzing.mutated(content, generator)[:longest]


def instrument_formats() -> None:
    """Function by function, as atheris's import hook passes over an editable install's modules."""
    package = str(Path(limits.__file__).parent)
    for item in gc.get_objects():
        # A nested function's code is a part of the outer one's.
        ours = type(item) is FunctionType and item.__code__.co_filename.startswith(package)
        if ours and "<locals>" not in item.__code__.co_qualname:
            atheris.instrument_func(item)


if __name__ == "__main__":
    sys.exit(main())
