"""Drives one page in headless Chromium through its debugging pipe, so no driver is needed.

The browser can reach 127.0.0.1 and no other host.
"""

import fcntl
import itertools
import json
import os
import socket
import subprocess
import tempfile

import harness

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]
if os.geteuid() == 0:
    FLAGS.append("--no-sandbox")  # Chromium will not start as root without it


class Page:
    def __init__(self):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(harness.PATIENCE)
        self._received = b""
        self._serial = itertools.count(1)
        self._session = {}
        with theirs:
            # Chromium takes commands on descriptor 3 and answers on 4.
            high = fcntl.fcntl(theirs, fcntl.F_DUPFD, 10)
            self._process = subprocess.Popen(
                ["bash", "-c", f'exec chromium "$@" 3<&{high} 4>&{high}', "-", *FLAGS]
                + [f"--user-data-dir={self._profile.name}"],
                pass_fds=[high],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            os.close(high)
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def _read(self):
        while b"\0" not in self._received:
            if not (data := self._pipe.recv(1 << 20)):
                raise AssertionError("Chromium has gone")
            self._received += data
        message, self._received = self._received.split(b"\0", 1)
        return json.loads(message)

    def _post(self, method, **parameters):
        command = {"id": next(self._serial), "method": method, "params": parameters}
        self._pipe.sendall(json.dumps(command | self._session).encode() + b"\0")
        return command["id"]

    def call(self, method, **parameters):
        """Runs a command of the DevTools protocol, and returns its result."""
        serial = self._post(method, **parameters)
        while (answer := self._read()).get("id") != serial:
            pass
        if "error" in answer:
            raise AssertionError(f"{method}: {answer['error']}")
        return answer["result"]

    def open(self, url):
        self.call("Page.navigate", url=url)
        return self

    def open_with_login(self, url, user, password):
        """Fills in the browser's login box once, and cancels it if it comes back."""
        logins = [{"response": "ProvideCredentials", "username": user, "password": password}]
        self.call("Fetch.enable", handleAuthRequests=True)
        serial = self._post("Page.navigate", url=url)
        while (event := self._read()).get("id") != serial:
            request = event.get("params", {}).get("requestId")
            if event.get("method") == "Fetch.requestPaused":
                self._post("Fetch.continueRequest", requestId=request)
            elif event.get("method") == "Fetch.authRequired":
                login = logins.pop() if logins else {"response": "CancelAuth"}
                self._post("Fetch.continueWithAuth", requestId=request, authChallengeResponse=login)
        self.call("Fetch.disable")

    def evaluate(self, script):
        """The script's value, once it has resolved if it is a promise."""
        answer = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in answer:
            raise AssertionError(answer["result"].get("description", answer))
        return answer["result"].get("value")

    def wait_for(self, script):
        return harness.eventually(lambda: self.evaluate(script), script)

    def close(self):
        """Chromium exits when its pipe closes."""
        self._pipe.close()
        try:
            self._process.wait(harness.PATIENCE)
        finally:
            self._process.kill()
            self._profile.cleanup()
