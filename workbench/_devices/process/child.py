"""A child process that speaks frames, and may crash or hang without harm to the caller."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ..._core.errors import DeviceCrashed, DeviceLost, Unavailable, WorkbenchError
from ..._core.interrupts import deferring_interrupts
from ..._core.values import Values
from ..base import Device
from . import remote_shell
from .agent import MOST_BANNER, read_frame, skip_to_hello, write_frame

EXIT_GRACE = 3  # seconds for a child to release its hardware before it is killed
LOG_TAIL = 1500
PIPE_BYTES = 1 << 20  # the most that Linux gives by default. Tensors pass faster than through the usual 64 KB


@dataclass(frozen=True, kw_only=True)
class ChildDevice(Device):
    """`timeout` holds for each request. With `via`, the child runs elsewhere."""

    name: str
    timeout: float = 600
    via: remote_shell.Via | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout <= threading.TIMEOUT_MAX / 2:
            raise WorkbenchError(f"timeout= is a positive number of seconds, not {self.timeout!r}.")
        if self.via is not None:
            remote_shell.words(self.via)

    @property
    @abstractmethod
    def start_advice(self) -> str:
        """What to do if the command cannot be started."""

    @contextmanager
    def start(self, command: Sequence[str], preamble: bytes) -> Iterator["Child"]:
        """Start the child. `preamble` is its own program, which it reads before it says hello."""
        with self.spawn(command) as child:
            child.greet(preamble)
            yield child

    def command_there(self, script: str) -> Sequence[str]:
        """Return the command that starts a child through `via`, with a POSIX shell script."""
        assert self.via
        return remote_shell.remote(self.via, remote_shell.LINK_CHECK + script)

    def far_machine(self, via: remote_shell.Via) -> str:
        """What `uname -m` prints there."""
        with self.spawn(remote_shell.remote(via, 'echo "<machine $(uname -m)>"')) as child:
            return child.expect("connecting", rb"<machine (\w+)>")

    @contextmanager
    def spawn(self, command: Sequence[str]) -> Iterator["Child"]:
        """Start the process, and do not wait for it."""
        with ExitStack() as stack:
            with deferring_interrupts():  # or a Ctrl-C could come when the process runs and nothing would end it
                child = Child(self, command)
                stack.push(lambda error, *_: child.close(gently=error is None))
            yield child


class Child:
    def __init__(self, device: ChildDevice, command: Sequence[str]) -> None:
        self._device, self._relaying = device, False
        try:
            self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        except OSError as error:
            raise WorkbenchError(
                f"Cannot make a temporary file for {device.name!r}: {error}. Set TMPDIR to a folder that exists."
            ) from error
        self._read_to = 0
        try:
            self._process: Any = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, start_new_session=True
            )
        except (OSError, ValueError) as error:
            self._log.close()
            advice = "Check via=." if device.via else device.start_advice
            reason = getattr(error, "strerror", error)
            raise WorkbenchError(f"Cannot start {command[0]} for {device.name!r}: {reason}. {advice}") from error
        if sys.platform == "linux":
            import fcntl

            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._sweeper = threading.Thread(target=self._sweep, daemon=True)
        self._sweeper.start()

    def serve(self, device: ChildDevice) -> None:
        """From now on, errors name this device."""
        self._device = device

    def greet(self, preamble: bytes) -> None:
        with self._exchange("starting"):
            if self._device.via:
                self._check_link()
            self._process.stdin.write(preamble)
            self._process.stdin.flush()
            skip_to_hello(self._process.stdout)

    def expect(self, doing: str, pattern: bytes) -> str:
        """The pattern's group in the child's output, which ends there. A login banner may come first."""
        with self._exchange(doing):
            self._process.stdin.close()  # a via= that relays its input ends only then
            if found := re.search(pattern, self._process.stdout.read(2 * MOST_BANNER)):
                return found[1].decode()
            raise EOFError

    def request(self, doing: str, verb: str, text: str, values: Values) -> tuple[str, dict[str, Any]]:
        """The reply's text and values. `doing` completes 'failed while …'."""
        with self._exchange(doing):
            write_frame(self._process.stdin, verb, text, dict(values))
            status, text, reply = read_frame(self._process.stdout)
        if status == "missing":
            raise Unavailable(f"{self._device.name!r} is not available: {text}.{self._tail()}")
        if status != "ok":
            raise WorkbenchError(f"{self._device.name!r} failed while {doing}: {text.rstrip('.')}.{self._tail()}")
        self._relay()
        return text, reply

    def printed(self) -> str:
        """What the child has printed since the last call."""
        self._log.seek(self._read_to)
        text = self._log.read()
        self._read_to += len(text)
        return text.decode(errors="replace")

    def relay_output(self) -> None:
        """From now on, what the child prints goes to standard error."""
        self.printed()
        self._relaying = True

    def close(self, gently: bool = False) -> None:
        """A child that is elsewhere cannot be killed from here. It ends itself when its input closes."""
        if not gently and not self._device.via:
            self._kill()
        with suppress(OSError):
            self._process.stdin.raw.close()  # what is still buffered would block
        self._sweeper.join(EXIT_GRACE)
        self._kill()
        self._process.wait()
        self._process.stdout.close()
        if gently:  # otherwise the error has quoted it
            self._relay()
        self._log.close()

    def _check_link(self) -> None:
        """Read up to the line that tells what kind of link this is. A login banner may come first."""
        left = MOST_BANNER
        while (fault := remote_shell.link_fault(line := self._process.stdout.readline(left + 64))) is None:
            if not line:
                raise EOFError
            if (left := left - len(line)) < 0:
                raise ValueError(f"it printed over {MOST_BANNER} bytes as it started")
        if fault:
            raise WorkbenchError(f"via={self._device.via!r} {fault}.")

    def _relay(self) -> None:
        if self._relaying:
            print(self.printed(), end="", file=sys.stderr)

    @contextmanager
    def _exchange(self, doing: str) -> Iterator[None]:
        expired, device = threading.Event(), self._device

        def expire() -> None:
            expired.set()
            self._kill()

        watchdog = threading.Timer(device.timeout, expire)
        try:
            watchdog.start()
            yield
        except (EOFError, OSError, ValueError) as error:
            if expired.is_set():
                cause = f"gave no answer in {device.timeout:g} s while {doing}. If it is only slow, raise timeout="
            elif isinstance(error, ValueError):
                cause = f"sent a garbled reply while {doing} ({error}). Nothing else may write to its standard output"
            elif device.via:
                cause = f"crashed or lost its connection ({self._fate()}) while {doing}, via {device.via!r}"
            else:
                cause = f"crashed ({self._fate()}) while {doing}"
            kind = DeviceLost if expired.is_set() or isinstance(error, ValueError) else DeviceCrashed
            raise kind(f"{device.name!r} {cause}.{self._tail()}") from error
        finally:
            watchdog.cancel()

    def _sweep(self) -> None:
        """A process that the child forked would hold its pipes open, and make a crash look like a hang."""
        self._process.wait()
        self._kill()

    def _kill(self) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(EXIT_GRACE)
            return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        return "it closed its output"

    def _tail(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_TAIL, 0))
        text = self._log.read().decode(errors="replace").strip()
        return f"\nIts last output:\n{text}" if text else ""
