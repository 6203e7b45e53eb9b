"""The page in examples/browser, in Chromium, talking to a client on plain TCP."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import chromium
import harness

ROOM = "/topic/chat"
MIB = 1 << 20
STATUS = "document.getElementById('status')?.textContent"
LATEST = "document.querySelector('#messages li')"


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Browser(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        site = Path(harness.program("browser-example"))
        example = Path(__file__).resolve().parents[2] / "examples/browser"
        shutil.copytree(example, site, dirs_exist_ok=True, copy_function=shutil.copyfile)
        install = "npm install --ignore-scripts --no-package-lock --no-audit --no-fund"
        subprocess.run(install.split(), cwd=site, check=True)

        files = functools.partial(QuietFiles, directory=site)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cls.addClassCleanup(server.server_close)
        cls.addClassCleanup(server.shutdown)
        cls.origin = f"http://127.0.0.1:{server.server_port}"
        cls.page = chromium.Page()
        cls.addClassCleanup(cls.page.close)

    def visit(self, settings):
        broker = self.broker(settings, [harness.STOMP, "ws://127.0.0.1:0"])
        self.address = f"ws://127.0.0.1:{broker.port_of('ws')}"
        self.page.open(f"{self.origin}/?broker={self.address}")
        return broker

    def join(self):
        broker = self.visit(f"allowedOrigins: ['{self.origin}']")
        self.page.wait_for(f"{STATUS} == 'Connected to {self.address}'")
        return self.connect(broker).subscribe(ROOM)

    def submit(self, script):
        self.page.evaluate(f"{{ {script}; document.getElementById('send').click() }}")

    def test_text_goes_both_ways_and_stays_text(self):
        peer = self.join()
        for text in ["gr\u00fc\u00df <b>dich</b> \U0001f600", "\u00e9" * (MIB // 2)]:
            with self.subTest(size=len(text)):
                self.submit(f"document.getElementById('text').value = {json.dumps(text)}")
                self.assertEqual(peer.message().body.decode(), text)
                peer.send(ROOM, f"re: {text}")
                peer.message()
                self.page.wait_for(f"{LATEST}?.textContent.startsWith('re: {text[0]}')")
                self.assertEqual(self.page.evaluate(f"{LATEST}.textContent"), f"re: {text}")

    def test_bytes_go_both_ways(self):
        peer = self.join()
        for size in [256, MIB]:
            with self.subTest(size=size):
                self.submit(f"""
                    const bytes = Uint8Array.from({{length: {size}}}, (_, i) => i * 7);
                    const chosen = new DataTransfer();
                    chosen.items.add(new File([bytes], 'up.bin'));
                    document.getElementById('file').files = chosen.files""")
                self.assertEqual(peer.message().body, bytes(i * 7 % 256 for i in range(size)))

                body = b"\0\xff" + os.urandom(size - 2)
                peer.send(ROOM, body, {"content-length": size, "filename": "down.bin"})
                peer.message()
                self.page.wait_for(f"{LATEST}?.textContent == 'down.bin ({size} bytes)'")
                digest = self.page.evaluate(f"""
                    fetch({LATEST}.firstChild.href).then(file => file.arrayBuffer())
                        .then(bytes => crypto.subtle.digest('SHA-256', bytes))
                        .then(digest => [...new Uint8Array(digest)])""")
                self.assertEqual(bytes(digest), hashlib.sha256(body).digest())

    def test_a_page_from_an_unlisted_origin_is_refused(self):
        broker = self.visit("")
        broker.wait_log(f"the origin {self.origin} is not in allowedOrigins")
        self.page.wait_for(f"{STATUS}?.startsWith('No connection to {self.address}')")


if __name__ == "__main__":
    harness.main()
