"""An OpenSSH server on loopback that stands in for a board. It has its own keys, home and temporary folder."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.devices.process.processes import ends

SSHD = "/usr/sbin/sshd"
SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey "{folder}/host"
AuthorizedKeysFile "{folder}/user.pub"
AuthenticationMethods publickey
PidFile none
StrictModes no
PermitUserRC no
SetEnv "HOME={folder}/home" "TMPDIR={folder}/home"
ForceCommand LOGIN_PROCESS=$PPID exec sh "{folder}/login"
"""
CLIENT = """
HostName 127.0.0.1
Port {port}
IdentityFile "{folder}/user"
IdentitiesOnly yes
IdentityAgent none
BatchMode yes
HostKeyAlias board
UserKnownHostsFile "{folder}/known"
KexAlgorithms curve25519-sha256
"""
LOGIN = """
echo $$ >>"{folder}/logins"
echo "Welcome to the board. WBFR is no frame, and <machine> no machine."
cd && eval "$SSH_ORIGINAL_COMMAND"
"""


@dataclass(frozen=True)
class Board:
    folder: Path

    @property
    def via(self):
        return ["ssh", "-F", str(self.folder / "ssh_config"), "board"]

    def litter(self):
        """The logins that do not end, and the files that they left."""
        logins = (self.folder / "logins").read_text().split()
        (self.folder / "logins").write_text("")
        return [pid for pid in logins if not ends(int(pid))] + list((self.folder / "home").iterdir())


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, text in {"sshd_config": SERVER, "ssh_config": CLIENT, "login": LOGIN, "logins": ""}.items():
        (folder / name).write_text(text.format(folder=folder, port=port))
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "home").mkdir()
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # as root it needs this folder, which its service would make
    log = folder / "log"
    log.touch()
    with subprocess.Popen([SSHD, "-D", "-E", log, "-f", folder / "sshd_config"]) as server:
        try:
            while "listening" not in log.read_text():
                with suppress(subprocess.TimeoutExpired):
                    raise RuntimeError(f"sshd ended with {server.wait(0.05)}: {log.read_text()}")
            yield Board(folder)
        finally:
            server.terminate()
