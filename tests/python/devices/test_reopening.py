"""Devices that are closed and opened again in one process."""

import sys

import pytest

from common import ROOT, output_of

PROGRAM = """
import pumice
from common import TWO_BY_TWO

def libraries():
    with open("/proc/self/maps") as maps:
        return {line.split()[-1] for line in maps if ".so" in line and "VkLayer" not in line}

session = pumice.InferenceSession(TWO_BY_TWO)
while_open = libraries()
del session
print(sorted(while_open - libraries()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the libraries from /proc")
def test_the_driver_stays_loaded_after_its_last_session():
    assert output_of(sys.executable, "-c", PROGRAM, cwd=ROOT / "tests/python") == "[]\n"
