"""Runs the examples of a page of the manual, as they stand there and in their order.

| A block | Is |
|---|---|
| `pycon` | A doctest |
| `python` | Run, with `lm`, `nn` and the names that the blocks before it have left |
| `sh` | Run line by line, but for the commands in `NOT_RUN` |
| Headed by a comment such as `# net.toml` | That file, for a command on the same page |
| `text` | Output, and not code |

Anything else fails. Training is cut to one epoch.
"""

import doctest
import re
import shlex
from pathlib import Path

from commands import run
from parallel.launch import mpiexec

import lamella as lm

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)

#: Commands that are left out, by how they begin, and why.
NOT_RUN = {
    "pip install": "It changes the environment. `make test-install` tests installing",
    "python3 -m venv": "It makes an environment to install into",
    "source ": "It enters that environment",
    "make ": "These targets are what runs the tests, the benchmarks and the fuzzers",
    "srun ": "It needs Slurm",
    "lamella train demo": "It is slow. tests/cli/test_demo.py runs it on fewer events",
}

_FENCED = re.compile(r"^( *)(```+|~~~+)(.*)\n((?s:.*?))^\1\2$", re.MULTILINE)
_FILE_NAME = re.compile(r"# (\w+\.(?:py|toml))\n")


def blocks(page):
    """The language and the text of each fenced block."""
    return [found.group(3, 4) for found in _FENCED.finditer((ROOT / page).read_text("utf-8"))]


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [shlex.join(words).removeprefix("exec ") for words in lines if words]


def run_page(page, **given):
    """`given` are the names that the page takes for granted. Gives the names that it leaves."""
    names, found, to_run = {"__name__": "__main__", **given}, blocks(page), []
    scripts = " ".join(text for language, text in found if language == "sh")
    for language, text in found:
        if named := _FILE_NAME.match(text):
            assert named[1] in scripts, f"no command in {page} uses {named[1]}"
            Path(named[1]).write_text(_shortened(text))
        elif language != "text":
            to_run.append((language, text))
    for language, text in to_run:
        assert language in _RUNNERS, f"nothing runs this block of {page}:\n{text}\n{__doc__}"
        _RUNNERS[language](text, names, page)
    return names


def _shortened(code):
    return re.sub(r"\bepochs=\d+", "epochs=1", code)


def _run_doctest(text, names, page):
    examples = doctest.DocTestParser().get_doctest(text, names, page, page, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples, clear_globs=False)
    assert attempted, f"this block of {page} has no prompt:\n{text}"
    assert not failed, f"this block of {page} prints something else:\n{text}"
    names.update(examples.globs)


def _run_python(text, names, page):
    names.update(lm=lm, nn=lm.nn)
    exec(compile(_shortened(text), page, "exec"), names)


def _run_shell(text, names, page):
    for line in commands(text):
        if line.startswith(tuple(NOT_RUN)):
            continue
        short = ["--epochs", "1", "--no-report"] if "lamella train" in line else []
        match shlex.split(line):
            case ["lamella", *words]:
                run("", *words, *short)
            case ["mpiexec", "-n", ranks, "lamella", *words]:
                mpiexec(ranks, "-m", "lamella", *words, *short)
            case ["mpiexec", "-n", ranks, "python", *words]:
                mpiexec(ranks, *words)
            case _:
                raise AssertionError(f"nothing runs `{line}` of {page}; say why in NOT_RUN")


_RUNNERS = {"pycon": _run_doctest, "python": _run_python, "sh": _run_shell}
