#!/usr/bin/python3 -B
"""Measures the time from the end of a primary to a send that its standby has confirmed.

The pair shares a new PostgreSQL cluster. A lost message gives status 1.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import servers
from probe import Client

EVENTS = {"stop": signal.SIGTERM, "kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
KILL_TARGET = 5.0  # seconds
BACKLOG, SIZE = range(1000), 1024


def take_over(build: Path, database: str, event: int, queue: str) -> float:
    port = servers.free_port()
    uri = f"stomp://{servers.HOST}:{port}"
    command: servers.Command = [build / "millraced", "--data", database, "--listen", uri]
    headers = (f"destination:{queue}", "persistent:true")
    with (
        servers.millraced(build, database) as primary,
        servers.running(command, stderr=subprocess.PIPE) as process,
    ):
        if not process.stderr or not any(b"standing by" in line for line in process.stderr):
            raise servers.BenchError("the second broker did not stand by")
        with Client(primary) as client:
            client.send_numbered(BACKLOG, SIZE, *headers)

        start = time.monotonic()
        primary.process.send_signal(event)
        try:
            while not servers.is_listening(port):
                if time.monotonic() - start > servers.PATIENCE:
                    raise servers.BenchError("the standby did not take over")
                time.sleep(0.005)
            with Client(servers.Server(process, port, uri)) as client:
                client.send_numbered(range(len(BACKLOG), len(BACKLOG) + 1), SIZE, *headers)
                elapsed = time.monotonic() - start
                client.send("SUBSCRIBE", headers[0], "id:0")
                client.expect_numbered(range(len(BACKLOG) + 1))
        finally:
            primary.process.kill()
    return elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    servers.add_build_flag(parser)
    parser.add_argument("--runs", type=int, default=5, help="of each event (5)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        with servers.postgresql() as database:
            for name, event in EVENTS.items():
                times = [
                    take_over(options.build, database.uri, event, f"/queue/{name}.{run}")
                    for run in range(options.runs)
                ]
                line = f"{name:7}median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
                if event == signal.SIGKILL:
                    verdict = "met" if max(times) <= KILL_TARGET else "missed"
                    line += f" (at most {KILL_TARGET:g} s: {verdict})"
                print(line, flush=True)
    except (servers.BenchError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
