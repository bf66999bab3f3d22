"""Unpacks Debian packages into a folder, without root and without installing them."""

import getpass
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.workspace import CACHE, set_up

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def archive_among(index_targets: str) -> str | None:
    """The first address of Debian's own archive, in lines of the form `ADDRESS COMPONENT`."""
    lines = (line.split() for line in index_targets.splitlines())
    return next(
        (words[0] for words in lines if words[1:] == ["main"] and words[0].endswith("/debian/")), None
    )


def mirror() -> str | None:
    """The one that this machine's apt uses, or None if the machine is not a Debian."""
    if not shutil.which("apt-get") or not KEYRING.exists():
        return None
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(COMPONENT)"]
    return archive_among(subprocess.run(command, capture_output=True, text=True, check=False).stdout)


def private_apt(suite: str, architecture: str) -> list[str]:
    """An apt-get command that believes nothing is installed, and leaves the system's state alone."""
    address = mirror()
    if address is None:
        sys.exit("dev: this command needs apt, with Debian's archive among its sources")
    state = CACHE / f"apt-{suite}-{architecture}"
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {address} {suite} main\n")
    settings = {
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": state / "empty",
        "Dir::Etc::preferencesparts": state / "empty",
        "Dir::State::lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::State::extended_states": state / "extended_states",
        "Dir::Cache": state,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": getpass.getuser(),  # apt's own user may not write to the checkout.
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
    }
    return ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]


def unpack(
    folder: Path, packages: Sequence[str], suite: str, architecture: str, with_dependencies: bool = True
) -> Path:
    """Makes `folder` the root of these packages. Debian keeps no old versions, so they are the newest."""
    receipt = folder / "installed.txt"
    wanted = "\n".join([suite, architecture, *packages])
    if receipt.exists() and receipt.read_text() == wanted:
        return folder
    print(
        f"Fetching {', '.join(packages)} from Debian {suite} for {architecture}", file=sys.stderr, flush=True
    )
    apt = private_apt(suite, architecture)
    set_up(*apt, "update", "--error-on=any")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as downloads:
        if with_dependencies:
            set_up(*apt, f"-oDir::Cache::archives={downloads}", "install", "--download-only", *packages)
        else:
            subprocess.run([*apt, "download", *packages], cwd=downloads, check=True)
        for package in sorted(Path(downloads).glob("*.deb")):
            set_up("dpkg-deb", "--extract", package, folder)
    receipt.write_text(wanted)
    return folder
