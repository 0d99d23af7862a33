"""Runs commands elsewhere, through `via=`: a command that takes one more argument, a shell command line."""

import shlex
from collections.abc import Sequence
from typing import TypeAlias

from ..._core.errors import WorkbenchError

Via: TypeAlias = str | Sequence[str]


def words(via: Via, option: str = "via") -> list[str]:
    try:
        found = shlex.split(via) if isinstance(via, str) else list(via)
    except (ValueError, TypeError):
        found = []
    if not found or not all(isinstance(word, str) and "\0" not in word for word in found):
        raise WorkbenchError(f"{option}= is a command line or a list of its words, not {via!r}.")
    return found


def remote(via: Via, script: str) -> list[str]:
    """The command that runs a POSIX shell script there, whatever the login shell is."""
    return [*words(via), f"exec sh -c {shlex.quote(script)}"]


def quote_path(path: str) -> str:
    """One word for the far side's shell, in which only a leading ~/ means anything."""
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def upload_and_run(size: int, emulator: Sequence[str], missing: str) -> str:
    """A script that reads a runner from stdin and runs it, or says `missing` if the emulator is not there.

    The runner removes the files that it is given, in case the shell is killed; the shell does if the runner dies first.
    """
    complain = f"{{ echo {shlex.quote(missing)} >&2; exit 1; }}"
    check = f"command -v {shlex.quote(emulator[0])} >/dev/null || {complain}; " if emulator else ""
    return (
        f'{check}folder=$(mktemp -d) || exit; trap \'rm -rf "$folder"\' EXIT; trap "exit 1" HUP PIPE TERM; '
        f'cd "$folder" && head -c {size} >runner && [ "$(wc -c <runner)" -eq {size} ] && chmod +x runner && '
        f'{shlex.join([*emulator, "./runner", "runner", "backend.so"])} "$folder"'
    )
