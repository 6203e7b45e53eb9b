"""Compiles and runs programs that use ActiveMQ's Java client, as Debian packages it."""

import subprocess

JARS = [
    f"/usr/share/java/{name}.jar"
    for name in (
        *("activemq-client", "geronimo-jms_1.1_spec", "geronimo-j2ee-management-1.1-spec"),
        *("hawtbuf", "slf4j-api", "slf4j-nop"),
    )
]
QUICK_START = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def build(sources, folder, libraries=()):
    """Compiles into the folder. Returns the command to which to add a class's name."""
    jars = [*JARS, *(f"/usr/share/java/{name}.jar" for name in libraries)]
    class_path = ["-cp", ":".join([str(folder), *jars])]
    command = ["javac", *(f"-J{flag}" for flag in QUICK_START), "-Xlint:all,-path,-try", "-Werror"]
    subprocess.run([*command, *class_path, "-d", folder, *sources], check=True)
    return ["java", *QUICK_START, *class_path]
