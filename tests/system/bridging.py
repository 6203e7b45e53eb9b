"""What the tests of bridges share."""

import importlib
import json
import os
import sys
from signal import SIGHUP

import harness
from admin_client import ADMIN, Admin

sys.path.append(os.path.join(os.environ["MILLRACE_SOURCE"], "bench"))
wan = importlib.import_module("wan")


def uri(broker):
    return f"stomp://127.0.0.1:{broker.port}"


def status(broker, name="b"):
    return Admin(broker).named("bridges", name)


def await_status(broker, name="b", **figures):
    def reached():
        found = status(broker, name)
        return found if found and figures.items() <= found.items() else None

    try:
        return harness.eventually(reached, f"{figures} on the bridge")
    except AssertionError as error:
        raise AssertionError(f"{error}: {status(broker, name)}\n{broker.log}") from None


def await_error(broker, words):
    harness.eventually(lambda: words in (status(broker)["lastError"] or ""), f"the error {words}")


def reload(broker, **settings):
    broker.config.write_text(json.dumps(settings))
    broker.signal(SIGHUP)


def drain(client, queue):
    """The bodies of all that is in the queue."""
    client.send(queue, "end")
    client.subscribe(queue, id=queue)
    return list(iter(lambda: client.message().body.decode(), "end"))


class TestCase(harness.TestCase):
    def node(self, data=None, wait=True, **settings):
        """A broker with an admin listener."""
        return self.broker(json.dumps(settings), args=ADMIN, data=data, wait=wait)

    def bridged(self, remote, **keys):
        """A broker whose bridge is named b."""
        return self.node(bridges={"b": {"remote": remote, **keys}})

    def wan(self, round_trip=0.0):
        link = wan.Wan(round_trip)
        self.addCleanup(link.close)
        return link
