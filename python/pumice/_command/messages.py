"""What the launcher tells the user."""

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path

# Python counts these spaces and joiners as unprintable, but they are ordinary in French, Japanese or Persian.
PARTS_OF_WORDS = "\u00a0\u202f\u3000\u200c\u200d"


class CommandError(Exception):
    status = 1


class UsageError(CommandError):
    status = 2


def write_as_the_native_program() -> None:
    """That is UTF-8 with line feeds, whatever the system's code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def printable(text: object) -> str:
    """Keeps text from a file or a server from steering the terminal, or passing for another line."""
    return "".join(
        each if each.isprintable() or each in PARTS_OF_WORDS else ascii(each)[1:-1] for each in str(text)
    )


def quote(text: str | Path) -> str:
    return f"'{printable(text)}'"


def tell(message: str) -> None:
    """On the standard error, so that the result stays fit for a script to read."""
    print(f"pumice: {message}", file=sys.stderr, flush=True)


def require(purpose: str, **packages: str) -> None:
    """`packages` has the name on PyPI of each module."""
    for module in packages:
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            install = f"pip install {' '.join(packages.values())}"
            raise CommandError(f"{purpose} needs `{install}` ({printable(error)})") from None


@contextlib.contextmanager
def failing_to(action: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns an OSError, or one of `errors`, into "cannot ACTION: CAUSE"."""
    caught: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or error
        raise CommandError(f"cannot {action}: {printable(cause)}") from None
