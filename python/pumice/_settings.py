"""The environment variables that only the Python package reads."""

import os

from pumice._core import ArgumentError


def switch(name: str, default: bool) -> bool:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise ArgumentError(f"{name} is {value!r}; set it to 0 or 1")
    return value == "1" if value else default


def listed(name: str) -> list[str]:
    return [item.strip() for item in os.environ.get(name, "").split(",") if item.strip()]
