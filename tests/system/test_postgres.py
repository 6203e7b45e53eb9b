"""Runs the store's own tests against PostgreSQL, and the daemon without libpq."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
import postgres


class StoreTests(unittest.TestCase):
    def test_the_postgres_store_passes_the_store_tests(self):
        with postgres.Server() as server:
            environment = os.environ | {"MILLRACE_TEST_DATABASE": server.uri}
            subprocess.run([harness.program("tests/store/test_store")], env=environment, check=True)

    def test_a_libpq_that_cannot_be_loaded_is_named(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "libpq.so.5").touch()
            command = [harness.program("millraced"), "--listen", "stomp://127.0.0.1:0"]
            command += ["--data", f"postgresql:///none?host={folder}"]
            done = subprocess.run(
                command,
                env=os.environ | {"LD_LIBRARY_PATH": folder},
                capture_output=True,
                text=True,
                timeout=harness.PATIENCE,
                check=False,
            )
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, r"needs libpq 14 or later: .*libpq\.so\.5")


if __name__ == "__main__":
    harness.main()
