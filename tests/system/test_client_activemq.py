"""The C client against a real ActiveMQ, which the benchmarks' script starts."""

import importlib
import os
import subprocess
import sys

import harness
import test_client

sys.path.append(os.path.join(os.environ["MILLRACE_SOURCE"], "bench"))
servers = importlib.import_module("servers")


class ActiveMq(harness.TestCase):
    def test_the_tour_and_a_request_go_as_with_millrace(self):
        with servers.activemq(tuned=False) as server:
            self.assertEqual(test_client.tour(server.uri), test_client.TOUR)
            self.assertEqual(test_client.tour(f"failover:({server.uri})"), test_client.TOUR)
            command = [harness.program("examples/request_reply"), server.uri]
            output = subprocess.check_output(command, text=True, timeout=harness.PATIENCE)
            self.assertEqual(output.splitlines()[-1], "3 squared is 9")


if __name__ == "__main__":
    harness.main()
