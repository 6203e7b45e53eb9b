"""The manual pages, the sample settings and bash completion keep in step with the programs."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import harness
from admin_client import password_hash

SOURCE = Path(os.environ["MILLRACE_SOURCE"])
SAMPLE = SOURCE / "packaging/millrace.yaml"


class Case(harness.TestCase):
    def output(self, *command, **options):
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""), command)
        return done.stdout


class Pages(Case):
    def page(self, name):
        return (SOURCE / "man" / name).read_text().replace("\\-", "-")

    def test_groff_has_no_warning(self):
        pages = sorted(SOURCE.glob("man/*.[1-8]"))
        self.assertEqual({page.suffix for page in pages}, {".1", ".3", ".5", ".8"})
        for page in pages:
            self.assertIn("SEE ALSO", self.output("groff", "-man", "-ww", "-Tutf8", "-P-cbu", page))

    def test_the_settings_page_follows_the_table(self):
        page = (SOURCE / "man/millrace.yaml.5").read_text()
        emptied = re.sub(r'(?s)(writes this list: \w+\n).*?(\.\\" End)', r"\1\2", page)
        self.assertNotIn("maxHeaders", emptied)
        written = self.output(harness.program("man/settings_page"), input=emptied)
        self.assertEqual(page.splitlines(), written.splitlines(), "run `make update-man`")

    def test_each_command_and_flag_is_in_its_page(self):
        for name in ("millraced.8", "millrace.1", "millrace-bench.1"):
            program = harness.program(Path(name).stem)
            shown = self.output(program, "--help")
            commands = re.findall(r"(?m)^  ([a-z]+) ", shown.partition("Examples:")[0])
            shown += "".join(self.output(program, command, "--help") for command in commands)
            flags = re.findall(r"(?m)^ +(?:-\w, )?(--[a-z-]+)", shown)
            self.assertTrue(flags)
            described = re.findall(r"[a-z-]+", " ".join(re.findall(r"\.TP\n(.*)", self.page(name))))
            self.assertEqual({*commands, *flags} - {*described}, set(), name)

    def test_the_library_page_names_real_calls_and_every_header(self):
        page = self.page("libmillrace.3")
        headers = sorted(SOURCE.glob("include/millrace/*.h"))
        self.assertEqual(sorted(re.findall(r"millrace/(\w+\.h)", page)), [h.name for h in headers])
        names = re.compile(r"(?i)\bmr_\w+")
        declared = {name for header in headers for name in names.findall(header.read_text())}
        self.assertEqual({*names.findall(page)} - declared, set())


class Sample(Case):
    def effective(self, *flags):
        return self.output(harness.program("millraced"), "--check", *flags)

    def test_it_states_the_defaults(self):
        self.assertEqual(self.effective("--config", SAMPLE), self.effective())

    def test_its_examples_are_valid(self):
        with tempfile.TemporaryDirectory() as folder:
            command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test".split()
            command += ["-out", "chain.pem", "-keyout", "key.pem"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            text = re.sub(r"(?m)^( *)#(?=\S)", r"\1", SAMPLE.read_text())
            text = text.replace("/etc/millrace", folder).replace("HASH", password_hash("x"))
            Path(folder, "all.yaml").write_text(text)
            shown = self.effective("--config", Path(folder, "all.yaml"))
        self.assertRegex(shown, r"(?s)stomp\+ssl.*queue\.orders:.*dropOldest.*billing:")


class Completion(Case):
    SCRIPT = """
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _millrace "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """

    def test_what_is_offered(self):
        script = SOURCE / "packaging/completion.bash"
        for line, wanted in (
            ("millrace re", "request receive remove resume retry resolve"),
            ("millrace --user ann pu", "purge"),
            ("millrace send /queue/a --p", "--persistent --priority"),
            ("millrace purge /queue/a --p", ""),
            ("millrace send /q", "/queue/"),
            ("millrace send /queue/a --file ", ""),
            ("millrace stat con", "consumers connections"),
            ("millrace dispatch /queue/a ", "inline pooled auto"),
            ("millrace pool default co", "corePoolSize="),
            ("millraced --c", "--config --check"),
            ("millraced --config ", ""),
            ("millrace-bench iso", "isolation"),
            ("millrace-bench modes --dur", "--duration"),
        ):
            name, *words = line.split(" ")
            offered = self.output("bash", "-c", self.SCRIPT, script, harness.program(name), *words)
            self.assertEqual(offered.strip(), wanted, line)


if __name__ == "__main__":
    harness.main()
