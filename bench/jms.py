#!/usr/bin/python3 -B
"""Runs the stock JMS client against Millrace and ActiveMQ in turn, and prints a Markdown table.

A message is 1 KiB of text unless its row says otherwise, and is checked on arrival. A figure is the
median of the rounds, which follow a warm-up. CPU time is that of the broker's process, in user and
system mode. Millrace has its defaults. ActiveMQ runs twice: with its defaults, and tuned as
servers.py says. Each of its figures is followed by Millrace's ratio to it.
"""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import results
import servers

WORK = {
    "queue": "Queue, non-persistent",
    "small": "Queue, non-persistent, 100 bytes, 5,000 in flight",
    "inline": "Queue, non-persistent, `jms.dispatchAsync=false`",
    "topic": "Topic, non-persistent",
    "single": "Queue, non-persistent, one in flight",
    "persistent": "Queue, persistent, each send confirmed",
    "transacted": "Queue, persistent, 100 to a commit",
}
HEADINGS = (
    "| Work | Millrace, messages/s | ActiveMQ | Tuned | Millrace, CPU µs a message | ActiveMQ "
    "| Tuned |\n|---|---|---|---|---|---|---|"
)


@dataclass
class Sample:
    rate: float
    cpu_microseconds: float


def cpu_seconds(server: servers.Server) -> float:
    after_name = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def run(load: subprocess.Popen[bytes], work: str, server: servers.Server, seconds: float) -> Sample:
    assert load.stdin and load.stdout
    before = cpu_seconds(server)
    load.stdin.write(f"{work} {server.openwire_port} {seconds}\n".encode())
    answer = load.stdout.readline()
    if not answer:
        raise servers.BenchError(f"the JMS client failed in the {work} run")
    messages, elapsed = map(float, answer.split())
    return Sample(messages / elapsed, 1e6 * (cpu_seconds(server) - before) / messages)


def cells(figures: list[float], style: str) -> list[str]:
    ours, *peers = figures
    return [f"{ours:{style}}", *(f"{peer:{style}} ({ours / peer:.2f})" for peer in peers)]


def row(work: str, rounds: list[list[Sample]]) -> str:
    by_broker = list(zip(*rounds, strict=True))
    rates = [statistics.median(s.rate for s in samples) for samples in by_broker]
    costs = [statistics.median(s.cpu_microseconds for s in samples) for samples in by_broker]
    return f"| {' | '.join([WORK[work], *cells(rates, ',.0f'), *cells(costs, '.1f')])} |"


def compare(options: argparse.Namespace) -> None:
    client = servers.java(servers.PEERS / "JmsLoad.java")
    with (
        servers.millraced(options.build) as ours,
        servers.activemq(tuned=False) as plain,
        servers.activemq() as tuned,
        servers.running(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as load,
    ):
        print(HEADINGS)
        for work in options.work or WORK:
            run(load, work, ours, options.seconds)
            for peer in (plain, tuned):
                run(load, work, peer, options.warm_up)
            rounds = [
                [run(load, work, server, options.seconds) for server in (ours, plain, tuned)]
                for _ in range(options.rounds)
            ]
            print(row(work, rounds), flush=True)
    print(f"\nHardware: {results.hardware()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    servers.add_build_flag(parser)
    parser.add_argument("--work", action="append", choices=WORK, help="only this row; repeatable")
    parser.add_argument("--rounds", type=int, default=11, help="for each broker (%(default)s)")
    parser.add_argument("--seconds", type=float, default=2, help="of one round (%(default)s)")
    parser.add_argument(
        "--warm-up", type=float, default=20, help="seconds for ActiveMQ's JIT (%(default)s)"
    )
    try:
        compare(parser.parse_args())
    except servers.BenchError as error:
        sys.exit(f"jms.py: {error}")


if __name__ == "__main__":
    main()
