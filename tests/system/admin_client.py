"""A small client of the admin listener, and what the tests of that listener share."""

import base64
import hashlib
import http.client
import json
from collections import namedtuple

import harness

ADMIN = ["--admin", "127.0.0.1:0"]

# Markup, a script, a way out of a metric's label, and a change of writing direction.
HOSTILE_NAMES = [
    "/queue/<img src=x onerror=window.hacked=1>",
    "/queue/</script><script>window.hacked=1</script>",
    '/queue/a"} 1 \\n\\',
    "/queue/\u202eé&amp;#%41",
    "/queue/__proto__",
]

Reply = namedtuple("Reply", "code headers text")


def password_hash(password):
    """With few rounds, so that tests need not wait."""
    salt, rounds = bytes(16), 1000
    digest = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, rounds)
    return f"$pbkdf2-sha256${rounds}${salt.hex()}${digest.hex()}"


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


class Admin:
    def __init__(self, broker, headers=None, tls=None):
        self.port = broker.port_of("https" if tls else "http")
        self.headers = headers or {}
        self.tls = tls

    def request(self, method, path, body=None, headers=None):
        address = {"host": "127.0.0.1", "port": self.port, "timeout": harness.PATIENCE}
        if self.tls:
            connection = http.client.HTTPSConnection(**address, context=self.tls)
        else:
            connection = http.client.HTTPConnection(**address)
        try:
            connection.request(method, path, body, self.headers | (headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()

    def code(self, path, headers=None):
        return self.request("GET", path, headers=headers).code

    def try_post(self, action, headers=None, **arguments):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self.request("POST", f"/api/{action}", json.dumps(arguments), headers)

    @staticmethod
    def answer(reply):
        if reply.code != 200:
            raise AssertionError(f"{reply.code}: {reply.text}")
        return json.loads(reply.text)

    def get(self, path):
        return self.answer(self.request("GET", f"/api/{path}"))

    def post(self, action, **arguments):
        return self.answer(self.try_post(action, **arguments))

    def items(self, part):
        return self.get(part)[part]

    def named(self, part, name):
        """The destination or pool of that name, or None."""
        return next((item for item in self.items(part) if item["name"] == name), None)

    def await_figures(self, destination, **figures):
        def reached():
            return figures.items() <= (self.named("destinations", destination) or {}).items()

        harness.eventually(reached, f"{figures} on {destination}")
