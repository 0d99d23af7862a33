"""Whether a process is left behind."""

import os
import select

PATIENCE = 20  # seconds


def ends(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    with open(handle):
        return bool(select.select([handle], [], [], PATIENCE)[0])
