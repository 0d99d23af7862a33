"""Runs commands elsewhere, through `via=`: a command that takes one more argument, a shell command line."""

import shlex
import sys
from collections.abc import Sequence
from typing import TypeAlias

from ..._core.errors import WorkbenchError

Via: TypeAlias = str | Sequence[str]

# The first line on a link that must carry binary data. Nothing is sent before it has arrived.
LINK_CHECK = 'if [ -t 0 ] || [ -t 1 ]; then echo "<link terminal>"; exit 1; fi; echo "<link pipe>"; '
TERMINAL = (
    "gives a terminal, which changes binary data. Leave out ssh's -t. With adb, use `adb shell -T`, or else ssh if the "
    "board's adbd is too old for that"
)
TEXT_MODE = "changes the ends of lines, as adb on Windows does, and so would damage binary data. Use ssh"


def words(via: Via, option: str = "via") -> list[str]:
    try:
        found = _split(via) if isinstance(via, str) else list(via)
    except (ValueError, TypeError):
        found = []
    if not found or not all(isinstance(word, str) and "\0" not in word for word in found):
        raise WorkbenchError(f"{option}= is a command line or a list of its words, not {via!r}.")
    return found


def _split(line: str) -> list[str]:
    """Split a command line. On Windows a backslash is a part of a path, and no escape."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if sys.platform == "win32" else "\\"
    return list(lexer)


def link_fault(line: bytes) -> str | None:
    """Return what the line that LINK_CHECK printed says against the link, or "". Return None for any other line."""
    if b"<link terminal>" in line:
        return TERMINAL
    return None if b"<link pipe>" not in line else TEXT_MODE if line.endswith(b"\r\n") else ""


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
    # Yocto's BusyBox has no `head -c`, and toybox may have no dd. A dd reads once, and may get less than it asks for.
    receive = (
        f"head -c {size} >runner 2>/dev/null; had=-1; "
        f"while has=$(wc -c <runner) && [ $has -lt {size} ] && [ $has -gt $had ]; do "
        f"had=$has; dd bs=$(({size} - has)) count=1 >>runner 2>/dev/null; done; [ $has -eq {size} ]"
    )
    complain = f"{{ echo {shlex.quote(missing)} >&2; exit 1; }}"
    check = f"command -v {shlex.quote(emulator[0])} >/dev/null || {complain}; " if emulator else ""
    return (
        f'{check}folder=$(mktemp -d) || exit; trap \'rm -rf "$folder"\' EXIT; trap "exit 1" HUP PIPE TERM; '
        f'cd "$folder" || exit; {receive} && chmod +x runner && '
        f'{shlex.join([*emulator, "./runner", "runner", "backend.so"])} "$folder"'
    )
