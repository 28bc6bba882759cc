import getpass
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.fake_adbd import LLAMA_BENCH, FakePhone, write_programs
from tests.support.tools import free_port, program, run, wait_until

JETSON = {
    "tegrastats": """while echo "RAM 900/7607MB cpu@47.5C gpu@-256C VDD_IN 5000/1 VDD_SOC 900/1"
do sleep ${2}e-3; done""",
    "nvpmodel": """[ $1 = -m ] && { [ $2 = 9 ] || echo $2 >"$BOARD/mode"; exit; }
echo "NVPM WARN: fan mode is not set!"; echo "NV Power Mode: 15W"; cat "$BOARD/mode" """,
    "sudo": 'shift; exec "$@"',
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keys and known hosts are the test's own. Downloads and pip's settings are the user's."""
    real, folder = Path.home(), tmp_path / "home"
    (folder / ".ssh").mkdir(parents=True)
    for name in (".cache", ".config", ".pip", ".condarc"):
        if (real / name).exists():
            (folder / name).symlink_to(real / name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return folder


@pytest.fixture
def new_phone(tmp_path):
    phones = []

    def make():
        phones.append(FakePhone(tmp_path / f"phone{len(phones)}"))
        return phones[-1]

    yield make
    for phone in phones:
        phone.unplug()


@pytest.fixture
def phone(new_phone):
    return new_phone()


@pytest.fixture
def adb_server(monkeypatch):
    """The real one, on a port of its own. It looks for no emulators, USB or network devices."""
    adb, port = program("adb"), free_port()
    monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(port))
    quiet = {"ADB_EMU": "0", "ADB_USB": "0", "ADB_MDNS": "0", "ADB_LOCAL_TRANSPORT_MAX_PORT": "0"}
    command = [adb, "-P", str(port), "nodaemon", "server"]
    with subprocess.Popen(command, env=os.environ | quiet, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(port))
            yield
        finally:
            server.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Board:
    """Debian's sshd on loopback, known as ``Orin`` in the user's SSH config."""

    def __init__(self, folder, home):
        self.folder, self.port, self.known_hosts = folder, free_port(), home / ".ssh/known_hosts"
        write_programs(folder / "bin", JETSON)
        (folder / "mode").write_text("0\n")
        for key in (folder / "host", folder / "other", home / ".ssh/key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {home}/.ssh/key.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"SetEnv BOARD={folder} PATH={folder}/bin:/usr/bin:/bin\n"
        )
        (home / ".ssh/config").write_text(
            f"Host Orin\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" IdentityFile {home}/.ssh/key\n"
        )
        self.trust("host")

    def trust(self, key):
        public = (self.folder / f"{key}.pub").read_text()
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public}")

    def url(self, python=sys.executable):
        return f"ssh://Orin?folder={self.folder}/it's here{f'&python={python}' if python else ''}"


@pytest.fixture
def board(tmp_path, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    sshd, made = program("sshd"), Board(tmp_path / "board", home)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([sshd, "-D", "-f", made.folder / "config"]) as server:
        try:
            wait_until(lambda: listening(made.port))
            yield made
        finally:
            server.kill()


@pytest.fixture
def write_campaign(tmp_path):
    """Writes a campaign whose default model is a fake llama-bench. ``mood`` is how that behaves."""
    write_programs(tmp_path, {"llama-bench": LLAMA_BENCH})

    def write(devices, mood="instant", **keys):
        (tmp_path / "m.gguf").write_text(f"{mood}\n")
        content = {
            "models": {"llama": {"llama_bench": "llama-bench", "model": "m.gguf"}},
            "devices": devices,
            "workloads": {
                "short": {"kind": "fixed", "prompt_tokens": 8, "new_tokens": 5, "runs": 2}
            },
            "repeats": 1,
            "cooldown_s": 0,
            "reconnect_s": 0,
        }
        (path := tmp_path / "campaign.yaml").write_text(yaml.safe_dump(content | keys), "utf-8")
        return path, "-o", tmp_path / "results"

    return write
