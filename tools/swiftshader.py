"""SwiftShader, a software driver that shares no code with lavapipe, and so has other faults and limits."""

import platform
import subprocess
from pathlib import Path

from tools import debian
from tools.workspace import DEV


def driver_file() -> Path | None:
    """For VK_DRIVER_FILES, or None on a system that is not a Debian.

    Neither conda-forge nor Debian has a package of its own, so it is taken from Chromium's. That of the
    machine's own release fits its C library.
    """
    if debian.mirror() is None:
        return None
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "sid")
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    root = debian.unpack(
        DEV / "swiftshader", ["chromium-common"], suite, architecture, with_dependencies=False
    )
    return root / "usr/lib/chromium/vk_swiftshader_icd.json"
