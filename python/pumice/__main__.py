"""Starts the `pumice` command, which is a native program inside this package."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    folder = Path(__file__).parent
    if sys.platform == "win32":
        from pumice._windows_job import end_children_with_this_process

        end_children_with_this_process()
        # There execv starts another process and ends this one at once, without the other's exit status.
        # Ctrl-C reaches both, so this one only waits for what the command makes of it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = subprocess.call([folder / "pumice.exe", *sys.argv[1:]])
        sys.exit(status - 2**32 if status >= 2**31 else status)  # Python takes a signed 32-bit number.
    else:
        os.execv(folder / "bin/pumice", ["pumice", *sys.argv[1:]])


if __name__ == "__main__":
    main()
