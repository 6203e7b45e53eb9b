"""What is installed from a clone of the last commit, or from its archive, works by itself."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness

SOURCE = Path(os.environ["MILLRACE_SOURCE"])
CONFIGURE = ["./configure", "-q", "--disable-dependency-tracking", "CFLAGS=-O0"]
MAKE = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}"]
PROGRAMS = ["millrace", "millrace-bench", "millraced"]
SETTINGS = "etc/millrace/millrace.yaml"
UNIT = "lib/systemd/system/millrace.service"
INSTALLED = {
    *(f"bin/{name}" for name in PROGRAMS),
    *(f"share/bash-completion/completions/{name}" for name in PROGRAMS),
    *(f"share/man/man{page.suffix[1]}/{page.name}" for page in SOURCE.glob("man/*.[1-8]")),
    *(f"share/doc/millrace/docs/{page.name}" for page in SOURCE.glob("docs/*")),
    "share/doc/millrace/README.md",
    "share/doc/millrace/millrace.yaml",
    "share/millrace/millrace-alerts.yml",
    "share/millrace/millrace-dashboard.json",
    SETTINGS,
    UNIT,
}
CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(embed C)
find_package(Millrace 1.0 REQUIRED)
add_executable(shared embed.c)
target_link_libraries(shared Millrace::millrace)
add_executable(static embed.c)
target_link_libraries(static Millrace::static)
"""


def run(*command, cwd, **variables):
    """Runs it without the flags of the make that runs this test."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MILLRACE_"))}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


class Packaging(harness.TestCase):
    def test_a_clone_and_its_archive(self):
        temporary = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(temporary.cleanup)
        top = Path(temporary.name)
        clone, archive = top / "clone/source", top / "archive/source"
        run("git", "clone", "-q", SOURCE, clone, cwd=top)
        run("autoreconf", "-fi", cwd=clone)
        self.configure(clone)
        run(*MAKE, "dist", cwd=clone)
        archive.mkdir(parents=True)
        run("tar", "--strip-components=1", "-xf", *clone.glob("*.tar.gz"), cwd=archive)

        with ThreadPoolExecutor() as pool:
            from_clone = pool.submit(self.install, clone)
            self.configure(archive)
            prefixes = [self.install(archive), from_clone.result()]
        for prefix in prefixes:
            with self.subTest(prefix.parent.name):
                self.check_broker(prefix)
                self.check_library(prefix)

    def configure(self, source):
        run(*CONFIGURE, f"--prefix={source.parent}/prefix", cwd=source)

    def install(self, source):
        """Goes through DESTDIR as a package does, and then removes the source."""
        prefix, stage = source.parent / "prefix", source.parent / "stage"
        staged = stage / prefix.relative_to("/")
        staged_settings = staged / SETTINGS
        run(*MAKE, "install", f"DESTDIR={stage}", cwd=source)
        self.assertFalse(prefix.exists())
        self.assertLessEqual(INSTALLED, files_in(staged))
        self.assertEqual(len(files_in(stage)), len(files_in(staged)))
        shutil.copytree(staged, prefix, symlinks=True)

        staged_settings.write_text("edited")
        run(*MAKE, "install-data", f"DESTDIR={stage}", cwd=source)
        run(*MAKE, "uninstall", f"DESTDIR={stage}", cwd=source)
        self.assertEqual((files_in(staged), staged_settings.read_text()), ({SETTINGS}, "edited"))

        shutil.copy(source / "examples/embed.c", source.parent)
        shutil.rmtree(source)
        return prefix

    def check_broker(self, prefix):
        """Runs the unit's command, on free ports."""
        start = re.search(r"(?m)^ExecStart=(.*)", (prefix / UNIT).read_text())[1]
        daemon, *flags = shlex.split(start)
        self.assertEqual(
            [daemon, *flags], f"{prefix}/bin/millraced --config {prefix}/{SETTINGS}".split()
        )
        broker = self.broker(executable=daemon, args=[*flags, "--admin", "127.0.0.1:0"])
        command, url = prefix / "bin/millrace", f"--url=stomp://127.0.0.1:{broker.port}"
        run(command, "send", "/queue/a", "installed", "--persistent", url, cwd=prefix)
        self.assertEqual(run(command, "receive", "/queue/a", "-n1", url, cwd=prefix), "installed\n")
        broker.stop()

    def check_library(self, prefix):
        folder, lib = prefix.parent, prefix / "lib"

        def build_and_run(*how, **variables):
            query = ["pkg-config", "--cflags", "--libs", *how]
            flags = run(*query, cwd=folder, PKG_CONFIG_PATH=str(lib / "pkgconfig"))
            run("cc", "embed.c", *shlex.split(flags), "-o", "embed", cwd=folder)
            self.assertIn("received hello\n", run("./embed", cwd=folder, **variables))
            return run("readelf", "--dynamic", "embed", cwd=folder)

        self.assertIn("[libmillrace.so.1]", build_and_run("millrace", LD_LIBRARY_PATH=str(lib)))
        self.assertNotIn("libmillrace", build_and_run("millrace-static"))

        (folder / "CMakeLists.txt").write_text(CMAKE_PROJECT)
        run("cmake", "-B", "made", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=folder)
        run("cmake", "--build", "made", cwd=folder)
        for name in ("made/shared", "made/static"):
            self.assertIn("received hello\n", run(folder / name, cwd=folder))
        self.assertNotIn("libmillrace", run("readelf", "--dynamic", "made/static", cwd=folder))

        for shared in lib.glob("libmillrace.so*"):
            shared.unlink()
        self.assertNotIn("libmillrace", build_and_run("--static", "millrace"))


if __name__ == "__main__":
    harness.main()
