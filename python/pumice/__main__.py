"""Starts the `pumice` command, which is a native program inside this package."""

import signal
import sys

from pumice._command.launch import launch
from pumice._command.messages import CommandError, printable, tell, write_as_the_native_program
from pumice._command.native import exit_with

STATUS_CONTROL_C_EXIT = 0xC000013A


def main() -> None:
    if sys.platform == "win32":
        from pumice._windows_job import end_children_with_this_process

        end_children_with_this_process()
    write_as_the_native_program()
    # As an exception, the signal ends the native program too, and removes its temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        launch(sys.argv[1:])
    except CommandError as error:
        tell(str(error))
        sys.exit(error.status)
    except OSError as error:
        tell(printable(error))
        sys.exit(1)
    except MemoryError:
        tell("out of host memory; try smaller inputs")
        sys.exit(1)
    except KeyboardInterrupt:  # Ends as the native program does, without a traceback.
        if sys.platform == "win32":
            exit_with(STATUS_CONTROL_C_EXIT)
        else:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
