"""Switches the faults of tests/store/unreliable_disk.c, in a millraced that is linked with it."""

import os
import tempfile
from pathlib import Path


class UnreliableDisk:
    def __init__(self, test):
        temporary = tempfile.TemporaryDirectory(prefix="millrace-faults-")
        test.addCleanup(temporary.cleanup)
        self._folder = Path(temporary.name)
        self.broker_options = {
            "executable": "tests/store/unreliable_millraced",
            "env": os.environ | {"MILLRACE_TEST_FAULTS": temporary.name},
        }

    def switch_on(self, fault):
        (self._folder / fault).touch()

    def switch_off(self, fault):
        (self._folder / fault).unlink()
