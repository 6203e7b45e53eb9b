"""Starts Millrace and its peers for a benchmark, on free loopback ports and temporary folders.

Each function is a context manager, which stops what it started and removes its files. The peers
are Debian's builds, run as plain processes: no system service is used or changed.
"""

import argparse
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PEERS = Path(__file__).resolve().parent / "peers"
HOST = "127.0.0.1"
PATIENCE = 120.0  # seconds; only there to end a hang
JAVA_PACKAGES = ("activemq", "default-jdk-headless")
JAVA_CLASS_PATH = ":".join(
    f"/usr/share/java/{jar}.jar"
    for jar in (
        *("activemq-broker", "activemq-client", "activemq-stomp", "activemq-kahadb-store"),
        *("activemq-openwire-legacy", "activemq-protobuf", "geronimo-jms_1.1_spec"),
        *("geronimo-j2ee-management-1.1-spec", "hawtbuf", "slf4j-api", "slf4j-nop", "commons-io"),
        *("jackson-core", "jackson-databind", "jackson-annotations"),
    )
)

Command = Sequence[str | Path]


class BenchError(Exception):
    """A benchmark could not run, or found a fault."""


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    uri: str
    openwire_port: int = 0
    mqtt_port: int = 0


@dataclass
class Certificate:
    """Self-signed, for HOST, so it is also its own authority."""

    file: Path
    key: Path


def add_build_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build",
        type=lambda text: Path(text).resolve(),
        default=os.environ.get("MILLRACE_BIN", "build/release"),
        metavar="DIR",
        help="the folder that holds millraced and millrace-bench (%(default)s)",
    )


def require(*packages: str) -> None:
    """Names what is missing rather than installing it, since these packages start services."""
    query = ["dpkg-query", "--show", "--showformat=${Package}:${db:Status-Status}\n", *packages]
    known = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    if missing := [name for name in packages if f"{name}:installed" not in known]:
        raise BenchError(f"first run: apt-get install --no-install-recommends {' '.join(missing)}")


def output_of(command: Command, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise BenchError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return str(done.stdout)


# Below the ports that the system gives to clients, which take thousands during a benchmark.
UNTRIED_PORTS = random.sample(range(20_000, 32_000), 2000)


def free_port() -> int:
    while True:
        port = UNTRIED_PORTS.pop()
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            return port


@contextmanager
def scratch() -> Iterator[Path]:
    """Every store lives under TMPDIR, so that all of them meet the same disk."""
    with tempfile.TemporaryDirectory(prefix="millrace-bench-") as folder:
        yield Path(folder)


@contextmanager
def running(
    command: Command, stop: int = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command in a process group of its own, so that its children end with it."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.send_signal(stop)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(PATIENCE)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def serving(command: Command, scheme: str, port: int, **options: Any) -> Iterator[Server]:
    """Waits until the command listens on the port. Its output is shown only if it fails."""
    with (
        tempfile.TemporaryFile() as log,
        running(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options) as process,
    ):
        deadline = time.monotonic() + PATIENCE
        try:
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"{Path(command[0]).name} did not start")
                time.sleep(0.002)
            yield Server(process, port, f"{scheme}://{HOST}:{port}")
        except (BenchError, OSError) as error:
            log.seek(0)
            tail = log.read()[-1500:].decode(errors="replace")
            raise BenchError(f"{error}\nThe log of {Path(command[0]).name}:\n{tail}") from error


@contextmanager
def certificate() -> Iterator[Certificate]:
    require("openssl")
    with scratch() as folder:
        made = Certificate(folder / "certificate.pem", folder / "key.pem")
        command: list[str | Path] = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
        command += ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{HOST}"]
        output_of([*command, "-keyout", made.key, "-out", made.file])
        yield made


@contextmanager
def millraced(
    build: Path,
    data: str | Path | None = None,
    tls: Certificate | None = None,
    settings: str = "",
    mqtt: bool = False,
) -> Iterator[Server]:
    """`data` is a folder, by default a new one, or a postgresql:// URI. `settings` is YAML.

    With `mqtt`, the uri is that of an MQTT listener.
    """
    port, openwire_port, mqtt_port = free_port(), free_port(), free_port()
    scheme = "stomp+ssl" if tls else "stomp"
    with scratch() as folder:
        config = folder / "millrace.yaml"
        keys = f"tlsCertificate: {tls.file}\ntlsKey: {tls.key}\n" if tls else ""
        config.write_text(keys + settings)
        command: list[str | Path] = [build / "millraced", "--config", config]
        command += ["--data", data or folder / "data"]
        command += ["--listen", f"tcp://{HOST}:{openwire_port}"]
        command += ["--listen", f"mqtt://{HOST}:{mqtt_port}"] if mqtt else []
        command += ["--listen", f"{scheme}://{HOST}:{port}"]
        with serving(command, scheme, port) as server:
            server.openwire_port = openwire_port
            if mqtt:
                server.mqtt_port, server.uri = mqtt_port, f"mqtt://{HOST}:{mqtt_port}"
            yield server


def java(source: Path, *arguments: str | Path) -> Command:
    """The command that runs one Java source file against ActiveMQ's libraries."""
    require(*JAVA_PACKAGES)
    return ["java", "-Xmx1g", "-cp", JAVA_CLASS_PATH, source, *arguments]


@contextmanager
def activemq(tuned: bool = True) -> Iterator[Server]:
    """On KahaDB. Tuned means optimizedDispatch on, and audits and advisories off."""
    port, openwire_port = free_port(), free_port()
    with scratch() as folder:
        arguments = (str(port), str(openwire_port), folder, "tuned" if tuned else "plain")
        command = java(PEERS / "ActiveMQPeer.java", *arguments)
        with serving(command, "stomp", openwire_port) as server:  # the last to be opened
            yield Server(server.process, port, f"stomp://{HOST}:{port}", openwire_port)


@contextmanager
def rabbitmq() -> Iterator[Server]:
    require("rabbitmq-server")
    port, mapper_port = free_port(), free_port()
    with scratch() as folder:
        settings = folder / "rabbitmq.conf"
        settings.write_text(f"listeners.tcp = none\nstomp.listeners.tcp.1 = {HOST}:{port}\n")
        (folder / "plugins").write_text("[rabbitmq_stomp].\n")
        environment = os.environ | {
            "HOME": str(folder),
            "RABBITMQ_CONFIG_FILE": str(settings),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_NODENAME": f"peer{port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            ),
            "ERL_CRASH_DUMP": str(folder / "crash.dump"),
            "ERL_EPMD_PORT": str(mapper_port),
            "ERL_EPMD_ADDRESS": HOST,
        }
        command = ["/usr/lib/rabbitmq/bin/rabbitmq-server"]
        with (
            serving(["epmd"], "epmd", mapper_port, env=environment),
            serving(command, "stomp", port, env=environment) as server,
        ):
            server.uri = f"stomp://guest:guest@{HOST}:{port}"
            yield server


@contextmanager
def nats(tls: Certificate | None = None) -> Iterator[Server]:
    require("nats-server")
    port = free_port()
    command: list[str | Path] = ["/usr/sbin/nats-server", "--addr", HOST, "--port", str(port)]
    if tls:
        command += ["--tls", "--tlscert", tls.file, "--tlskey", tls.key]
    with serving(command, "nats+ssl" if tls else "nats", port) as server:
        yield server


@contextmanager
def mosquitto() -> Iterator[Server]:
    """It stores nothing, and drops nothing for a slow subscriber."""
    require("mosquitto")
    port = free_port()
    with scratch() as folder:
        lines = [f"listener {port} {HOST}", "allow_anonymous true", "set_tcp_nodelay true"]
        config = folder / "mosquitto.conf"
        config.write_text("\n".join([*lines, "max_queued_messages 0", ""]))
        with serving(["/usr/sbin/mosquitto", "-c", config], "mqtt", port) as server:
            yield server


@contextmanager
def compiled(name: str, *libraries: str) -> Iterator[Path]:
    """One of the C programs in peers/."""
    with scratch() as folder:
        output_of(["cc", "-O2", "-pthread", "-o", folder / name, PEERS / f"{name}.c", *libraries])
        yield folder / name


@contextmanager
def relay() -> Iterator[Server]:
    port = free_port()
    with compiled("relay") as program, serving([program, str(port)], "relay", port) as server:
        # It takes connections in pairs, and the probe that found it listening was only one.
        socket.create_connection((HOST, port)).close()
        yield server


@contextmanager
def postgresql() -> Iterator[Server]:
    """A new cluster with default durability. The uri is a value for millraced's --data."""
    require("postgresql")
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with scratch() as folder:
        if user:
            shutil.chown(folder, user)
        data = folder / "data"
        create: Command = [programs / "initdb", "--no-sync", "-A", "trust", "-U", "bench", data]
        output_of(create, user=user, cwd=folder)
        command: Command = [programs / "postgres", "-D", data, "-h", HOST, f"-p{port}", "-k", ""]
        with serving(command, "", port, stop=signal.SIGINT, user=user, cwd=folder) as server:
            server.uri = f"postgresql://bench@{HOST}:{port}/postgres"
            probe: Command = [programs / "pg_isready", "--quiet", "--dbname", server.uri]
            while subprocess.run(probe, check=False).returncode == 1:  # still starting
                time.sleep(0.05)
            yield server
