"""The `workbench` command. It exits with 0 when all is well, 1 on a fault, and 2 on bad input or an unfinished run."""

import io
import sys
import traceback
from collections.abc import Sequence

from .._core.errors import WorkbenchError
from .parser import make_parser

INTERRUPTED = 130  # as a shell reports Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    from .commands import COMMANDS, ERROR

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # layer names come in any script
    try:
        return COMMANDS[arguments.command](arguments)
    except KeyboardInterrupt as press:
        print(f"workbench: {str(press) or 'Stopped.'}", file=sys.stderr)
        return INTERRUPTED
    except WorkbenchError as error:
        print(f"workbench: {error}", file=sys.stderr)
    except Exception:  # Python's own exit code would read as a fault of the device
        traceback.print_exc()
    return ERROR
