"""Runs the store's own tests against PostgreSQL, and the daemon with a difficult database."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
import huge
import postgres
import version_1
from admin_client import ADMIN, Admin

PERSISTENT = {"persistent": "true"}


class StoreTests(unittest.TestCase):
    def test_the_postgres_store_passes_the_store_tests(self):
        with postgres.Server() as server:
            environment = os.environ | {"MILLRACE_TEST_DATABASE": server.uri}
            subprocess.run([harness.program("tests/store/test_store")], env=environment, check=True)

    def test_a_store_of_version_1_is_upgraded_by_a_broker_and_not_by_a_check(self):
        with postgres.Server() as server:
            psql = ["psql", "-XAtq", "--set=ON_ERROR_STOP=1", server.uri]
            ask_version = [*psql, "-c", "SELECT version FROM millrace_format"]
            subprocess.check_output([*psql, "-f", version_1.DUMP])
            self.assertIn(f"Found {version_1.STORED} sound", version_1.check_store(server.uri))
            self.assertEqual(subprocess.check_output(ask_version), b"1\n")
            with harness.Broker(data=server.uri) as broker:
                version_1.check(self, broker)
            self.assertEqual(subprocess.check_output(ask_version), b"2\n")

    def test_the_messages_of_a_killed_version_1_broker_are_marked_even_after_a_check(self):
        with postgres.Server() as server:
            psql = ["psql", "-XAtq", "--set=ON_ERROR_STOP=1", server.uri]
            keep_lease = "UPDATE public.millrace_brokers SET lease_end = now()"
            subprocess.check_output([*psql, "-f", version_1.DUMP, "-c", keep_lease])
            version_1.check_store(server.uri)
            with harness.Broker(data=server.uri) as broker:
                version_1.check(self, broker, killed=True)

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


class DifficultDatabase(harness.TestCase):
    def setUp(self):
        self.database = self.enterContext(postgres.Server())

    def before_each_deletion(self, statement):
        self.database.sql(
            "CREATE FUNCTION hinder() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN {statement}; RETURN OLD; END $$;"
            " CREATE TRIGGER hinder BEFORE DELETE ON millrace_entries"
            " FOR EACH ROW EXECUTE FUNCTION hinder()"
        )

    def want_replicas(self, names):
        self.database.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.database.sql("SELECT pg_reload_conf()")

    def test_a_purge_that_fails_shows_and_stops_no_send(self):
        broker = self.broker(data=self.database.uri, args=ADMIN)
        admin, client = Admin(broker), self.connect(broker)
        client.send("/queue/a", "purged", PERSISTENT)
        self.before_each_deletion("RAISE 'no deleting'")
        self.assertIn("no deleting", admin.try_post("purge", destination="/queue/a").text)

        client.send("/queue/a", "later", PERSISTENT)
        health = admin.request("GET", "/healthz")
        self.assertEqual((health.code, json.loads(health.text)), (503, {"state": "failing"}))
        metrics = admin.request("GET", "/metrics").text.splitlines()
        self.assertIn("millrace_store_failing 1", metrics)
        self.assertIn("millrace_store_unstored_changes 1", metrics)

        self.database.sql("DROP TRIGGER hinder ON millrace_entries")
        harness.eventually(lambda: admin.code("/healthz") == 200, "the store's recovery")
        consumer = self.connect(broker.restart()).subscribe("/queue/a")
        self.assertEqual(consumer.message().body, b"later")

    def test_the_timeouts_of_the_role_do_not_apply(self):
        names = ["statement", "lock", "idle_session", "idle_in_transaction_session"]
        for name in names:
            self.database.sql(f"ALTER ROLE {postgres.USER} SET {name}_timeout = '1min'")
        broker = self.broker(data=self.database.uri, args=ADMIN)
        self.connect(broker).send("/queue/a", "purged", PERSISTENT)
        checks = [f"ASSERT current_setting('{name}_timeout') = '0'" for name in names]
        self.before_each_deletion("; ".join(checks))
        self.assertEqual(Admin(broker).post("purge", destination="/queue/a"), {"purged": 1})

    def test_a_commit_that_was_not_replicated_is_not_confirmed(self):
        self.database.sql(f"ALTER ROLE {postgres.USER} SET client_min_messages = error")
        port = self.enterContext(postgres.reserved_port())
        broker = self.broker(data=self.database.uri, listen=[f"stomp://127.0.0.1:{port}"])
        client = self.connect(broker)
        client.send("/queue/a", "confirmed", PERSISTENT)

        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        self.want_replicas("absent")
        harness.eventually(lambda: self.database.sql(f"SELECT pid {waiting}"), "a waiting commit")
        client.post("SEND", {"destination": "/queue/a", "receipt": "r", **PERSISTENT}, "doubtful")
        self.database.sql(f"SELECT pg_cancel_backend(pid) {waiting}")
        broker.wait_log("may not have been replicated")
        self.assertNotIn("RECEIPT", [frame.command for frame in iter(client.read, None)])

        self.want_replicas("")
        broker.wait_log(r"\bready$", 2)
        self.assertEqual(self.connect(broker).subscribe("/queue/a").message().body, b"confirmed")


class HugeMessages(huge.TestCase):
    def test_they_stay_within_the_resident_bound(self):
        self.assert_stored_within_the_bound(self.enterContext(postgres.Server()).uri)


if __name__ == "__main__":
    harness.main()
