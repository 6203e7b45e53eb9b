"""The metrics, the alert rules and the dashboard, as promtool reads them."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import harness
from admin_client import ADMIN, HOSTILE_NAMES, Admin

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
RULES = PACKAGING / "millrace-alerts.yml"
DASHBOARD = PACKAGING / "millrace-dashboard.json"

STEADY, RISING = "1+0x30", "0+1x30"
QUEUE = '{destination="/queue/a"}'
WAITS = 'millrace_destination_wait_seconds_bucket{destination="/queue/a",le="%s"}'

# For each alert: its series, each with values that raise it and values that do not.
SCENES = {
    "MillraceDown": {'up{job="millrace"}': ("0+0x30", STEADY)},
    "MillraceNoActiveBroker": {
        'millrace_active{instance="a"}': ("0+0x30", "0+0x30"),
        'millrace_active{instance="b"}': ("0+0x30", STEADY),
    },
    "MillraceStoreFailing": {"millrace_store_failing": (STEADY, "0+0x30")},
    "MillraceStoreDamaged": {"millrace_store_damaged_messages_total": (STEADY, "0+0x30")},
    "MillraceStoreNearlyFull": {
        "millrace_store_size_bytes": ("95+0x30", "95+0x30"),
        "millrace_store_limit_bytes": ("100+0x30", "0+0x30"),
    },
    "MillraceMemoryNearlyFull": {
        "millrace_memory_used_bytes": ("99+0x30", "88+0x30"),
        "millrace_memory_limit_bytes": ("100+0x30", "100+0x30"),
    },
    "MillraceProducersBlocked": {
        f"millrace_destination_blocked_producers{QUEUE}": (STEADY, "0+0x30")
    },
    "MillraceBacklogOld": {
        f"millrace_destination_oldest_age_seconds{QUEUE}": ("0+60x30", STEADY),
        'millrace_destination_oldest_age_seconds{destination="/queue/ActiveMQ.DLQ"}': (
            "0+60x30",
            "0+60x30",
        ),
    },
    "MillraceWaitsLong": {
        WAITS % 30: ("0+0x30", RISING),
        WAITS % 120: (RISING, RISING),
        WAITS % "+Inf": (RISING, RISING),
    },
    "MillraceConsumersStuck": {
        f"millrace_destination_in_flight{QUEUE}": (STEADY, STEADY),
        f"millrace_destination_consumed_total{QUEUE}": (STEADY, RISING),
    },
    "MillraceDeadLetters": {"millrace_dead_lettered_total": (RISING, STEADY)},
    "MillraceMessagesDropped": {f"millrace_destination_dropped_total{QUEUE}": (RISING, STEADY)},
    "MillraceBridgeStopped": {
        'millrace_bridge_connected{bridge="b"}': ("0+0x30", STEADY),
        "millrace_active": (STEADY, STEADY),
    },
    "MillraceLimitReached": {"millrace_refused_by_limit_total": (RISING, STEADY)},
}


def scene(alert, fires):
    """A test for promtool: after 25 minutes the alert fires once, or no alert does."""
    firing = f'count(ALERTS{{alertstate="firing",alertname="{alert}"}})'
    return {
        "name": f"{alert} {'fires' if fires else 'is quiet'}",
        "interval": "1m",
        "input_series": [
            {"series": series, "values": values[0 if fires else 1]}
            for series, values in SCENES[alert].items()
        ],
        "promql_expr_test": [
            {
                "expr": firing if fires else "ALERTS",
                "eval_time": "25m",
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
        ],
    }


class Monitoring(harness.TestCase):
    def promtool(self, *args, text=None, document=None):
        with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
            json.dump(document, file)
            file.flush()
            command = ["promtool", *args] + ([file.name] if document else [])
            check = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        self.assertEqual(check.returncode, 0, check.stdout + check.stderr)

    def metrics(self):
        remote = f"stomp://127.0.0.1:{self.broker().port}"
        server = self.broker(
            f"bridges: {{b: {{remote: '{remote}', push: [queue.out]}}}}", args=ADMIN
        )
        self.connect(server).send("/queue/out")
        client = self.connect(server, headers={"client-id": 'a "client"'})
        client.subscribe("/topic/t", headers={"activemq.subscriptionName": "durable"})
        client.subscribe("/queue/a", headers={"activemq.dispatchAsync": "auto"}, id="auto")
        for name in HOSTILE_NAMES:
            client.send(name)
        for client_id in b"m\xfcller", b"m\xf6ller", "m\ufffdller".encode():
            latin = self.open(server)
            latin.write(b"CONNECT\nclient-id:" + client_id + b"\n\n\0")
            latin.post("SUBSCRIBE", {"destination": "/topic/t", "activemq.subscriptionName": "d"})
        admin = Admin(server)
        harness.eventually(lambda: admin.get("destinations?durableName=d")["matched"] == 3, "three")
        return admin.request("GET", "/metrics").text

    def test_the_metrics_are_well_formed_and_no_series_repeats(self):
        text = self.metrics()
        self.promtool("check", "metrics", text=text)
        lines = text.splitlines()
        series = [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]
        self.assertEqual(len(series), len(set(series)))
        declared = {line.split()[2] for line in lines if line.startswith("# TYPE")}
        names = {name.partition("{")[0] for name in series}
        names = {re.sub("_(bucket|sum|count)$", "", name) for name in names}
        not_yet = {f"millrace_bridge_last_{event}_seconds" for event in ("transfer", "error")}
        self.assertEqual(declared, names | not_yet)

    def test_the_rules_and_the_dashboard_name_only_metrics_that_exist(self):
        served = set(re.findall(r"^millrace_\w+", self.metrics(), re.MULTILINE))
        for file in RULES, DASHBOARD:
            named = set(re.findall(r"millrace_\w+", file.read_text()))
            self.assertGreater(len(named), 10)
            self.assertEqual(named - served, set(), file.name)

    def test_each_alert_fires_when_it_should_and_only_then(self):
        self.promtool("check", "rules", RULES)
        self.assertEqual(set(re.findall(r"alert: (\w+)", RULES.read_text())), set(SCENES))
        tests = [scene(alert, fires) for alert in SCENES for fires in (True, False)]
        self.promtool("test", "rules", document={"rule_files": [str(RULES)], "tests": tests})

    def test_the_queries_of_the_dashboard_are_valid(self):
        panels = json.loads(DASHBOARD.read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        rules = [
            {"record": f"query{i}", "expr": re.sub(r"\$__\w+", "5m", query)}
            for i, query in enumerate(queries)
        ]
        self.promtool("check", "rules", document={"groups": [{"name": "all", "rules": rules}]})


if __name__ == "__main__":
    harness.main()
