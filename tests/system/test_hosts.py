"""The shared library in the programs that host it: with checkers, forks, dlopen and odd names."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import test_examples

SOURCE = Path(os.environ["MILLRACE_SOURCE"])
LIBRARIES = harness.program(".libs")
MODES = [f"vm://a?{mode}" for mode in test_examples.VM_MODES]
HEAD = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <millrace.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
"""

VERSION = """
#if !MR_VERSION_AT_LEAST(1, 0, 0) || MR_VERSION_AT_LEAST(MR_VERSION_MAJOR, MR_VERSION_MINOR + 1, 0)
#error the comparison is wrong
#endif
int main(void)
{
    printf("%s %s %d.%d.%d", mr_version(), MR_VERSION, MR_VERSION_MAJOR, MR_VERSION_MINOR,
           MR_VERSION_PATCH);
}
"""

USE_AFTER_RETURN = """
static mr_status keep(mr_message *message, void *kept)
{
    *(const void **)kept = mr_message_body(message, NULL);
    return MR_OK;
}
int main(void)
{
    mr_connection *connection;
    mr_session *session;
    const char *kept;
    mr_connect("vm://a?async=false&dispatchAsync=false&optimizedDispatch=true", &connection);
    mr_session_open(connection, MR_ACK_AUTO, &session);
    mr_listen(session, "/queue/a", keep, &kept, NULL);
    mr_send_bytes(session, "/queue/a", "x", 1);
    putchar(*kept);
    mr_connection_close(connection);
}
"""

PIPELINE = """
static mr_session *sessions[3];
static long counts[3]; /* plain, since one session's listeners never overlap */
static mr_status pass_on(mr_message *message, void *context)
{
    long *count = context;
    *count += *(const char *)mr_message_body(message, NULL);
    return count == counts ? mr_send(sessions[0], "/queue/b", message) : MR_OK;
}
static void on_sent(mr_status status, const char *id, void *count)
{
    *(long *)count += status == MR_OK && *id;
}
int main(int count, char **words)
{
    mr_connection *connection;
    mr_message *message;
    mr_connect(words[1], &connection);
    for (int i = 0; i < 3; i++)
        mr_session_open(connection, MR_ACK_AUTO, &sessions[i]);
    mr_listen(sessions[0], "/queue/a", pass_on, &counts[0], NULL);
    mr_listen(sessions[1], "/queue/b", pass_on, &counts[1], NULL);
    mr_message_create(&message);
    mr_message_set_body(message, "\\1", 1);
    for (int i = 0; i < 2000; i++) {
        mr_send(sessions[2], "/queue/a", message);
        mr_send_async(sessions[2], "/queue/a", message, on_sent, &counts[2]);
    }
    mr_message_release(message);
    mr_connection_drain(connection, MR_FOREVER);
    printf("%ld %ld %ld", counts[0], counts[1], counts[2]);
    mr_connection_close(connection);
}
"""

RESTART_BESIDE_A_CHILD = """
int main(void)
{
    mr_settings *settings;
    mr_broker *broker;
    int ends[2];
    if (mr_settings_create(&settings) || mr_settings_set(settings, "data", "data") ||
        mr_broker_start("a", settings, &broker) || pipe(ends))
        return 1;
    if (fork() == 0)
        _exit(close(ends[1]) || read(ends[0], ends, 1));
    mr_broker_stop(broker);
    puts(mr_status_name(mr_broker_start("a", settings, &broker)));
}
"""

FEW_DESCRIPTORS = """
int main(void)
{
    mr_settings *settings;
    mr_broker *broker;
    if (mr_settings_create(&settings) || mr_settings_set(settings, "admin", "127.0.0.1:0"))
        return 1;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
    while (open("/dev/null", O_RDONLY) >= 0)
        continue;
    for (int spare = 63; mr_broker_start("a", settings, &broker) != MR_OK; spare--)
        close(spare);
    puts("started");
}
"""

TWO_ADDRESSES = """
int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **out)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!host || strcmp(host, "localhost") != 0)
        return real(host, port, hints, out);
    return real("127.0.0.2", port, hints, out) || real("127.0.0.1", port, hints, &(*out)->ai_next);
}
"""

PLUGIN_HOST = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
kind = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
handler = kind(lambda level, line, context: print(line))
library.mr_log_set_handler(1, handler, None)
settings, broker = ctypes.c_void_p(), ctypes.c_void_p()
library.mr_settings_create(ctypes.byref(settings))
plugin = sys.argv[2].encode()
library.mr_settings_set_destination(settings, b"queue.a", b"redeliveryStrategy", plugin)
print(library.mr_broker_start(b"a", settings, ctypes.byref(broker)))
library.mr_broker_stop(broker)
"""


class Hosts(harness.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)

    def output(self, *command, **variables):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=harness.PATIENCE,
            check=False,
        )
        return done.stdout + done.stderr

    def compiled(self, text, *flags):
        (self.folder / "host.c").write_text(HEAD + text)
        library = [f"-I{SOURCE}/include", f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lmillrace"]
        self.assertEqual(self.output("cc", "host.c", "-o", "host", *library, *flags), "")
        return str(self.folder / "host")

    def test_the_version_macros_agree_with_the_library(self):
        self.assertRegex(self.output(self.compiled(VERSION)), r"^([\d.]+) \1 \1$")

    def test_checkers_see_a_body_that_is_used_after_its_listener_returned(self):
        sanitized = self.compiled(USE_AFTER_RETURN, "-fsanitize=address")
        self.assertIn("heap-use-after-free", self.output(sanitized))
        self.assertIn("Invalid read", self.output("valgrind", self.compiled(USE_AFTER_RETURN)))

    def test_the_manuals_setting_spares_a_correct_program_tsans_reports(self):
        program = self.compiled(PIPELINE, "-fsanitize=thread")
        for uri in [*MODES, f"stomp://127.0.0.1:{self.broker().port}"]:
            said = self.output(program, uri, TSAN_OPTIONS="ignore_noninstrumented_modules=1")
            self.assertEqual(said, "4000 4000 2000", uri)

    def test_the_readmes_program_prints_its_line_in_every_mode(self):
        text = re.search(r"(?s)```c\n(.*?)```", (SOURCE / "README.md").read_text())[1]
        program = self.compiled(re.sub(r'"vm://.*"', 'getenv("URI")', text))
        for uri in [*MODES, f"stomp://127.0.0.1:{self.broker().port}"]:
            self.assertEqual(self.output(program, URI=uri), "hello\n", uri)

    def test_a_forked_child_does_not_keep_the_store(self):
        self.assertEqual(self.output(self.compiled(RESTART_BESIDE_A_CHILD)), "MR_OK\n")

    def test_a_start_without_descriptors_returns(self):
        self.assertEqual(self.output(self.compiled(FEW_DESCRIPTORS)), "started\n")

    def test_a_plugin_loads_in_a_host_that_used_dlopen(self):
        arguments = [f"{LIBRARIES}/libmillrace.so", harness.program("examples/retry_plugin.so")]
        self.assertEqual(self.output(sys.executable, "-c", PLUGIN_HOST, *arguments), "0\n")

    def silence(self, port):
        """A listener whose backlog is full answers no more, like a host that is down."""
        silent = socket.create_server(("127.0.0.2", port), backlog=0)
        self.addCleanup(silent.close)
        for _ in range(3):
            filler = socket.socket()
            self.addCleanup(filler.close)
            filler.setblocking(False)
            filler.connect_ex(silent.getsockname())

    def test_every_address_of_a_name_is_tried(self):
        resolver = self.compiled(TWO_ADDRESSES, "-shared", "-fPIC")
        broker = self.broker(args=["--admin", "127.0.0.1:0"])
        command = harness.program("millrace")
        self.silence(broker.port)
        url = f"--url=stomp://localhost:{broker.port}?connectTimeout=4s"
        said = self.output(command, "send", "/queue/a", "x", url, LD_PRELOAD=resolver)
        self.assertEqual(said, "")
        admin = f"--admin=localhost:{broker.port_of('http')}"
        self.assertIn("/queue/a", self.output(command, "stat", admin, LD_PRELOAD=resolver))

    def test_the_sources_compile_for_musl(self):
        """Only the dependencies' headers are glibc's, since Debian builds none of them for musl."""
        config = Path(harness.program("config.h")).read_text()
        (self.folder / "config.h").write_text(config.replace("#define HAVE_SEM_CLOCKWAIT", "//"))
        others = self.folder / "others"
        others.mkdir()
        multiarch = Path("/usr/include", self.output("cc", "-print-multiarch").strip())
        for name in ("event2", "wslay", "postgresql", "sqlite3.h", "yaml.h", "xxhash.h"):
            (others / name).symlink_to(f"/usr/include/{name}")
        for name in (
            "jansson.h",
            "jansson_config.h",
            "zlib.h",
            "zconf.h",
            "linux",
            "expat.h",
            "expat_external.h",
        ):
            (others / name).symlink_to(f"/usr/include/{name}")
        (others / "asm").symlink_to(multiarch / "asm")
        (others / "asm-generic").symlink_to("/usr/include/asm-generic")
        (others / "openssl").mkdir()
        for header in [*Path("/usr/include").glob("openssl/*"), *multiarch.glob("openssl/*")]:
            (others / "openssl" / header.name).symlink_to(header)

        flags = ["-std=c11", "-fsyntax-only", "-Wall", "-Wformat=2", "-include", "config.h"]
        flags += ["-isystem", others, "-isystem", others / "postgresql"]
        flags += [f"-I{SOURCE / name}" for name in ("include", "src", "transports")]
        sources = [*SOURCE.glob("src/**/*.c"), *SOURCE.glob("transports/**/*.c")]
        self.assertEqual(self.output("musl-gcc", *flags, *sources), "")


if __name__ == "__main__":
    harness.main()
