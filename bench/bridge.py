#!/usr/bin/python3 -B
"""Measures how fast a bridge carries a backlog of persistent 1 KiB messages.

It is held against the same broker's pipelined persistent rate, and is measured again across a
round trip of 50 ms. A lost, repeated or reordered message gives status 1.
"""

import argparse
import json
import signal
import statistics
import sys
import time
import urllib.request
from contextlib import AbstractContextManager, closing
from pathlib import Path

import servers
from probe import Client
from wan import Wan

QUEUE, SIZE = "/queue/orders", 1024
ROUND_TRIP = 0.050  # seconds
LOCAL_SHARE, FAR_RATE = 0.5, 5000  # the targets


def local_rate(build: Path) -> float:
    with servers.millraced(build) as server:
        command: list[str | Path] = [build / "millrace-bench", "run", server.uri, "--persistent"]
        command += [f"--size={SIZE}", "--ack=client-individual", "--prefetch=1000"]
        command += ["--window=1000", "--duration=2s", "--repeats=1", "--rate=0", "--json"]
        return float(json.loads(servers.output_of(command))["run"][0]["rate"]["median"])


def editable(build: Path, config: Path, settings: str) -> AbstractContextManager[servers.Server]:
    """A broker whose settings file the caller can rewrite."""
    config.write_text(settings)
    port = servers.free_port()
    command: list[str | Path] = [build / "millraced", "--config", config]
    command += ["--data", config.with_name("data"), "--listen", f"stomp://{servers.HOST}:{port}"]
    return servers.serving(command, "stomp", port)


def crossed(admin_port: int) -> int:
    with urllib.request.urlopen(f"http://{servers.HOST}:{admin_port}/api/bridges") as reply:
        return sum(int(each["pushed"] + each["pulled"]) for each in json.load(reply)["bridges"])


def bridged_rate(build: Path, direction: str, round_trip: float, count: int) -> float:
    """From the moment when the bridge is set up to the confirmation of the last message."""
    admin_port = servers.free_port()
    settings = f"admin: {servers.HOST}:{admin_port}\n"
    with (
        servers.scratch() as folder,
        editable(build, config := folder / "millrace.yaml", settings) as near,
        servers.millraced(build) as far,
        closing(Wan(round_trip)) as wan,
    ):
        wan.connect(far.port)
        source, target = (near, far) if direction == "push" else (far, near)
        with Client(source) as client:
            client.send_numbered(range(count), SIZE, f"destination:{QUEUE}", "persistent:true")

        remote = wan.uri if round_trip else far.uri
        config.write_text(f"{settings}bridges: {{b: {{remote: '{remote}', {direction}: {QUEUE}}}}}")
        start = time.monotonic()
        near.process.send_signal(signal.SIGHUP)
        while crossed(admin_port) < count:
            if time.monotonic() - start > servers.PATIENCE:
                raise servers.BenchError("the bridge did not finish")
            time.sleep(0.01)
        elapsed = time.monotonic() - start

        with Client(target) as client:
            client.send_numbered(range(count, count + 1), SIZE, f"destination:{QUEUE}")
            client.send("SUBSCRIBE", f"destination:{QUEUE}", "id:0")
            client.expect_numbered(range(count + 1))
    return count / elapsed


def report(build: Path, count: int, runs: int) -> None:
    local = statistics.median(local_rate(build) for _ in range(runs))
    print(f"{'no bridge':20}{local:9,.0f}/s", flush=True)
    for round_trip, least in ((0.0, local * LOCAL_SHARE), (ROUND_TRIP, FAR_RATE)):
        for direction in ("push", "pull"):
            rates = [bridged_rate(build, direction, round_trip, count) for _ in range(runs)]
            rate = statistics.median(rates)
            name = f"{direction}, {round_trip * 1000:g} ms"
            verdict = "met" if rate >= least else "missed"
            print(f"{name:20}{rate:9,.0f}/s (at least {least:,.0f}: {verdict})", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    servers.add_build_flag(parser)
    parser.add_argument("--count", type=int, default=200_000, help="of messages (%(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="for each figure (%(default)s)")
    options = parser.parse_args()
    if options.count < 1 or options.runs < 1:
        parser.error("--count and --runs must be at least 1")
    try:
        report(options.build, options.count, options.runs)
    except (servers.BenchError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
