"""Runs the store's own tests against PostgreSQL."""

import os
import subprocess
import unittest

import harness
import postgres


class StoreTests(unittest.TestCase):
    def test_the_postgres_store_passes_the_store_tests(self):
        with postgres.Server() as server:
            environment = os.environ | {"MILLRACE_TEST_DATABASE": server.uri}
            subprocess.run([harness.program("tests/store/test_store")], env=environment, check=True)


if __name__ == "__main__":
    harness.main()
