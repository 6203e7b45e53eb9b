"""The stores of format version 1 in tests/store: how they were made, and what they must give.

Millrace 1.0.0 (commit ee1aea0) wrote them. With MILLRACE_BIN naming a build of that commit,
running this file writes them again.
"""

import signal
import subprocess
import tarfile
from pathlib import Path

import harness
import postgres
import stomp_wire

FOLDERS = Path(__file__).resolve().parent.parent / "store" / "version-1.tar.gz"
DUMP = FOLDERS.with_name("version-1.pgsql")
ENDINGS = {"stopped": signal.SIGTERM, "killed": signal.SIGKILL}

QUEUE, LATER, TOPIC = "/queue/orders", "/queue/later", "/topic/news"
HEADERS = {"persistent": "true", "correlation-id": "c-7", "colour": "red"}
ORDERS = [b"order %d " % number * (600 if number == 3 else 1) for number in range(10)]
STORED = len(ORDERS) - 1 + 1 + 2  # less the one consumed, with the delayed one and two of TOPIC
CENTURY_MS = 100 * 365 * 86_400_000


def subscribe_durably(client, name):
    return client.subscribe(
        TOPIC, "client-individual", {"activemq.subscriptionName": name}, id=name
    )


def connect(broker):
    return stomp_wire.Client(broker.port).connect(headers={"client-id": "reader"})


def fill(broker):
    client = connect(broker)
    subscribe_durably(subscribe_durably(client, "first"), "second").disconnect()
    client = connect(broker)
    client.send(TOPIC, "shared", HEADERS)
    client.send(LATER, "later", HEADERS | {"AMQ_SCHEDULED_DELAY": CENTURY_MS})
    client.send(QUEUE, ORDERS[0], HEADERS)
    client.ack(client.subscribe(QUEUE, "client-individual").message())
    client.disconnect()
    client = connect(broker)
    client.send_all(QUEUE, ORDERS[1:], HEADERS)
    client.disconnect()


def check(test, broker, killed=False):
    """Consumes all that is due, with a new message behind the old ones."""
    client = connect(broker)
    test.addCleanup(client.drop)
    client.send(QUEUE, "new", HEADERS)
    messages = client.subscribe(QUEUE, "client-individual").take(len(ORDERS))
    test.assertEqual([message.body for message in messages], [*ORDERS[1:], b"new"])
    for name in ("first", "second"):
        messages.append(subscribe_durably(client, name).message())
        test.assertEqual(messages[-1].body, b"shared")
    for message in messages:
        test.assertEqual("redelivered" in message.headers, killed and message.body != b"new")
        test.assertLessEqual(HEADERS.items(), message.headers.items())
        client.ack(message)
    client.disconnect()
    broker.stop()
    test.assertNotRegex(broker.log, "error|damaged")
    test.assertEqual(check_store(broker.data), "Found 1 sound message.\n")


def check_store(location):
    command = [harness.program("millrace"), "store", "check", location]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, check=True
    ).stdout


def unpack(ending, folder):
    folder.mkdir()
    with tarfile.open(FOLDERS) as archive:
        for member in archive:
            if Path(member.name).parent.name == ending and (file := archive.extractfile(member)):
                (folder / Path(member.name).name).write_bytes(file.read())


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def make():
    with tarfile.open(FOLDERS, "w:gz") as archive:
        for ending, number in ENDINGS.items():
            with harness.Broker() as broker:
                fill(broker)
                broker.stop(number)
                for file in sorted(broker.data.glob("millrace.db*")):
                    archive.add(file, f"{ending}/{file.name}", filter=anonymous)
    with postgres.Server() as server:
        with harness.Broker(data=server.uri) as broker:
            fill(broker)
        command = ["pg_dump", "--no-owner", "--inserts", server.uri]
        lines = subprocess.check_output(command, text=True).splitlines()
        kept = [line for line in lines if line and not line.startswith(("--", "\\"))]
        DUMP.write_text("\n".join(["-- Made by tests/system/version_1.py.", *kept, ""]))


if __name__ == "__main__":
    make()
