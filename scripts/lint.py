"""Runs clang-format, clang-tidy, ruff and mypy on the whole project, or on the files and folders given."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
COMMANDS = BUILD / "lint" / "compile_commands.json"
SUFFIXES = (".h", ".cpp", ".py")
GENERATED = (".*", "build*", "data", "runs")
BATCH = 8

Command = list[str | Path]
Check = Callable[[], list[str]]


def sources_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            if path != ROOT or not any(child.match(pattern) for pattern in GENERATED):
                yield from sources_in(child)
    elif path.suffix in SUFFIXES:
        yield path


def run(command: Command) -> list[str]:
    """Returns the command's complaint, if it fails."""
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return [f"{command[0]} failed:\n{result.stdout}"] if result.returncode != 0 else []


@cache
def clang_tidy() -> Command:
    """Clang comes without omp.h, so it gets GCC's."""
    headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    return ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", f"--extra-arg=-idirafter{headers}"]


def tidy(file: Path) -> list[str]:
    # A file that is not compiled borrows a neighbour's flags, which may not show it Kiln's headers.
    includes = [f"--extra-arg=-I{folder}" for folder in ROOT.glob("[!.]*/include")]
    return run([*clang_tidy(), "-p", COMMANDS.parent, *includes, file])


def tidy_together(files: list[Path], flags: tuple[str, ...]) -> list[str]:
    """Most of clang-tidy's time goes to system headers, which a batch parses once.

    Files may clash in one translation unit, so a batch that fails is judged file by file.
    """
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        batch = Path(folder, "batch.cpp")
        batch.write_text("".join(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in files))
        entry = {"directory": folder, "file": str(batch), "arguments": [*flags, "-Wno-shadow", str(batch)]}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        if not run([*clang_tidy(), batch]):
            return []
    return [complaint for file in files for complaint in tidy(file)]


def write_compile_commands() -> None:
    """Clang cannot read GCC's precompiled headers. Without them it also notices a missing include."""
    commands = (BUILD / "compile_commands.json").read_text()
    COMMANDS.parent.mkdir(exist_ok=True)
    COMMANDS.write_text(re.sub(r' -include (\\"[^"]*|\S*)cmake_pch\.hxx(\\")?', "", commands))


def compile_flags() -> dict[Path, tuple[str, ...]]:
    entries = json.loads(COMMANDS.read_text())
    # A command is `COMPILER FLAGS -o OBJECT -c SOURCE`. The compiler's path leads clang to the standard library.
    return {Path(entry["file"]): tuple(shlex.split(entry["command"])[:-4]) for entry in entries}


def tidy_checks(files: list[Path]) -> Iterator[Check]:
    write_compile_commands()
    flags = compile_flags()
    namesakes = Counter((file.name, flags.get(file)) for file in files)
    groups: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
    for file in files:
        # Highway includes a file of vector kernels again for each instruction set.
        if file in flags and "HWY_TARGET_INCLUDE" not in file.read_text():
            # One operator's kernels share function names, so all reference.cpp go together, and all onednn.cpp.
            kin = file.name if namesakes[file.name, flags[file]] > 1 else str(file.parent)
            groups.setdefault((kin, flags[file]), []).append(file)
        else:
            yield partial(tidy, file)
    for (_, shared), group in groups.items():
        for start in range(0, len(group), BATCH):
            batch = group[start : start + BATCH]
            yield partial(tidy_together, batch, shared) if len(batch) > 1 else partial(tidy, batch[0])


def checks(files: list[Path], named: set[Path]) -> Iterator[Check]:
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    cpp = [file for file in files if file.suffix != ".py"]
    if cpp:
        yield partial(run, ["clang-format", "--dry-run", "--Werror", *cpp])
    if python:
        yield partial(run, ["ruff", "check", *python])
    if typed:
        yield partial(run, ["mypy", *typed])
    # A header is checked through the files that include it, and by itself only if it is named.
    tidied = [file for file in cpp if file.suffix == ".cpp" or file in named]
    # libtorch's headers are not in this environment.
    yield from tidy_checks([file for file in tidied if not file.is_relative_to(ROOT / "benchmarks" / "pytorch")])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    paths: list[Path] = parser.parse_args().paths
    for path in paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    named = {path.resolve() for path in paths}
    files = sorted({file for path in named or {ROOT} for file in sources_in(path)})
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for complaint in chain.from_iterable(pool.map(lambda check: check(), checks(files, named))):
            print(complaint, flush=True)
            failures += 1
    print(f"lint: {len(files)} files, {failures} failed checks")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
