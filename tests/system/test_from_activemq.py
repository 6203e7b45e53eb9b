"""`millrace settings from-activemq`: what it prints loads, means the same, and hides nothing."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness

DEBIAN = Path("/usr/share/doc/activemq/examples/conf")
LOCAL = '<transportConnectors><transportConnector uri="stomp://127.0.0.1:0"/></transportConnectors>'
EXPOSED = LOCAL.replace("127.0.0.1", "0.0.0.0")


def document(body, attributes="", connectors=LOCAL, beans=""):
    return (
        '<beans xmlns="http://www.springframework.org/schema/beans">\n'
        f'<broker xmlns="http://activemq.apache.org/schema/core" {attributes}>\n'
        f"{body}\n{connectors}\n</broker>{beans}</beans>\n"
    )


def within(path, body):
    """The body inside the nested elements of a path such as "a/b"."""
    for name in reversed(path.split("/")):
        body = f"<{name}>{body}</{name}>"
    return body


def policies(*entries):
    return within("destinationPolicy/policyMap/policyEntries", "".join(entries))


def virtual(body):
    return within("destinationInterceptors/virtualDestinationInterceptor/virtualDestinations", body)


def connectors(*uris):
    items = (f'<transportConnector uri="{uri.replace("&", "&amp;")}"/>' for uri in uris)
    return within("transportConnectors", "".join(items))


class Case(harness.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_program(self, name, *arguments):
        command = [harness.program(name), *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def attempt(self, xml):
        (self.folder / "a.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
        return self.run_program("millrace", "settings", "from-activemq", "a.xml")

    def effective(self, settings):
        (self.folder / "a.yaml").write_text(settings)
        checked = self.run_program("millraced", "--check", "--config", "a.yaml")
        self.assertEqual((checked.returncode, checked.stderr), (0, ""), settings)
        return checked.stdout

    def convert(self, xml):
        """Sets `yaml` and `notes`, and returns the effective settings."""
        done = self.attempt(xml)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.yaml, self.notes = done.stdout, done.stderr
        comments = re.findall(r"(?m)^ *# (line \d+: .*)", self.yaml)
        self.assertCountEqual([f"a.xml, {line}" for line in comments], self.notes.splitlines())
        return self.effective(self.yaml)

    def assert_means(self, xml, top="", destinations="", every="maximumRedeliveries: 0"):
        wanted = f"{top}\ndestinations: {{'>': {{{every}}}, {destinations}}}\n"
        if "listen:" not in top:
            wanted += "listen: stomp://127.0.0.1:0\n"
        self.assertEqual(self.convert(xml), self.effective(wanted), self.yaml)


class Meaning(Case):
    def test_the_broker_and_its_limits(self):
        usage = """<systemUsage><systemUsage sendFailIfNoSpaceAfterTimeout="3000">
            <memoryUsage><memoryUsage limit="20 mb"/></memoryUsage>
            <storeUsage><storeUsage limit="2 g" name="a"/></storeUsage>
            </systemUsage></systemUsage>"""
        self.assert_means(
            document(usage, 'brokerName="a: b" persistent="false" populateJMSXUserID="true"'),
            "brokerName: 'a: b'\npersistent: false\npopulateJMSXUserID: true\n"
            "memoryLimit: 20MiB\nstoreLimit: 2GiB",
            every="maximumRedeliveries: 0, sendTimeout: 3s",
        )
        self.assertEqual(self.notes, "")

    def test_connectors_and_their_options(self):
        xml = document(
            "",
            connectors=connectors(
                "nio://127.0.0.1:4000?maximumConnections=10&wireFormat.maxFrameSize=1048576",
                "stomp+nio://localhost:4001?maximumConnections=5&transport.soLinger=${linger}",
                "amqp://127.0.0.1:4002?maximumConnections=100",
                "tcp://${host}:4003",
            ),
        )
        self.assert_means(
            xml,
            "listen: [tcp://127.0.0.1:4000, stomp://localhost:4001]\n"
            "maxConnections: 15\nmaxFrameSize: 1MiB",
        )
        self.assertRegex(self.notes, r"(?s)soLinger.*no amqp://.*\${host}")

    def test_mqtt_connectors(self):
        uris = connectors("mqtt+nio://127.0.0.1:4000?transport.activeMQSubscriptionPrefetch=20")
        self.assert_means(
            document("", 'offlineDurableSubscriberTimeout="3600000"', uris),
            "listen: mqtt://127.0.0.1:4000\nmqttMaxInflight: 20\nmqttMaxSessionExpiry: 1h",
        )

    def test_a_static_network_connector_becomes_a_bridge_to_each_broker(self):
        def network(attributes, *names):
            body = "".join(f'<{kind} physicalName="{name}"/>' for kind, name in names)
            body = within("staticallyIncludedDestinations", body)
            return f"<networkConnector {attributes}>{body}</networkConnector>"

        xml = within(
            "networkConnectors",
            network(
                'name="hq" uri="masterslave:(tcp://a:61616,tcp://b:61616)" duplex="true" '
                'userName="edge" password="hunter2"',
                ("queue", "orders.>"),
                ("queue", "orders.eu"),
                ("topic", "prices"),
            )
            + network(
                'uri="static:(tcp://c:1?x=1, nio://d:2)?useExponentialBackOff=false"',
                ("queue", "q"),
            )
            + network('name="demand" uri="static://(tcp://e:61616)"')
            + network('name="found" uri="multicast://default"', ("queue", "q")),
        )
        self.assert_means(
            document(xml),
            """bridges:
              hq:
                remote: failover:(stomp://a:61613,stomp://b:61613)
                user: edge
                push: [queue.orders.>, topic.prices]
                pull: [topic.prices]
              network: {remote: 'stomp://c:61613', push: queue.q}
              network-2: {remote: 'stomp://d:61613', push: queue.q}""",
        )
        self.assertRegex(self.notes, "(?s)STOMP.*overlaps.*password.*demand.*left off.*found")
        self.assertIn("  #demand:\n  #  remote: stomp://e:61613\n", self.yaml)
        self.assertNotIn("hunter2", self.yaml)

    def test_a_tls_connector_waits_for_its_certificate(self):
        store = '<sslContext><sslContext keyStorePassword="hunter2"/></sslContext>'
        uris = connectors("stomp://127.0.0.1:0", "nio+ssl://0.0.0.0:4000?needClientAuth=true")
        self.assert_means(document(store, connectors=uris))
        self.assertIn("  #- ssl://0.0.0.0:4000?needClientAuth=true\n", self.yaml)
        self.assertNotIn("hunter2", self.yaml)

    def test_a_policy_entry_inherits_nothing_from_a_wider_one(self):
        xml = policies(
            '<policyEntry queue="a.>,b" prioritizedMessages="true"/>',
            '<policyEntry queue=">" memoryLimit="1mb" sendFailIfNoSpace="true"/>',
            '<policyEntry topic="t" memoryLimit="2mb"/>',
        )
        own = "{prioritizedMessages: true, memoryLimit: 32MiB, sendTimeout: 30s}"
        self.assert_means(
            document(xml),
            destinations=f"queue.a.>: {own}, queue.b: {own}, topic.t: {{pendingLimit: 2MiB}},"
            "queue.>: {memoryLimit: 1MiB, sendTimeout: 0}",
        )

    def test_strategies(self):
        for kind, path, strategy, keys in (
            (
                "queue",
                "deadLetterStrategy",
                '<individualDeadLetterStrategy queuePrefix="DLQ." processExpired="false"/>',
                "deadLetterQueue: /queue/DLQ.*, discardDeadLetters: expired",
            ),
            (
                "topic",
                "deadLetterStrategy",
                '<individualDeadLetterStrategy topicSuffix=".x"/>',
                "deadLetterQueue: /queue/ActiveMQ.DLQ.Topic.*.x",
            ),
            (
                "queue",
                "deadLetterStrategy/sharedDeadLetterStrategy/deadLetterQueue",
                '<queue physicalName="dead"/>',
                "deadLetterQueue: /queue/dead",
            ),
            ("queue", "deadLetterStrategy", "<discarding/>", "discardDeadLetters: all"),
            (
                "topic",
                "pendingMessageLimitStrategy",
                '<constantPendingMessageLimitStrategy limit="1000"/>',
                "pendingMessageLimit: 1000",
            ),
            (
                "topic",
                "subscriptionRecoveryPolicy",
                "<lastImageSubscriptionRecoveryPolicy/>",
                "historySize: 1",
            ),
            (
                "topic",
                "subscriptionRecoveryPolicy",
                '<fixedCountSubscriptionRecoveryPolicy maximumSize="7"/>',
                "historySize: 7",
            ),
            (
                "topic",
                "subscriptionRecoveryPolicy",
                '<fixedSizedSubscriptionRecoveryPolicy maximumSize="1024"/>',
                "historySize: unlimited, memoryLimit: 1KiB",
            ),
            (
                "topic",
                "subscriptionRecoveryPolicy",
                "<timedSubscriptionRecoveryPolicy/>",
                "historySize: unlimited, historyTime: 1min",
            ),
            (
                "topic",
                "slowConsumerStrategy",
                "<abortSlowConsumerStrategy/>",
                "slowConsumer: disconnect, maxLag: 30s",
            ),
        ):
            xml = policies(f'<policyEntry {kind}="a">{within(path, strategy)}</policyEntry>')
            self.assert_means(document(xml), destinations=f"{kind}.a: {{{keys}}}")
            self.assertEqual(self.notes, "")

    def test_what_is_for_topics_never_reaches_a_queue(self):
        sized = within("subscriptionRecoveryPolicy", "<fixedSizedSubscriptionRecoveryPolicy/>")
        entry = f'<policyEntry {{}} alwaysRetroactive="true">{sized}</policyEntry>'
        xml = within("defaultEntry", entry.format("")) + within(
            "policyEntries", entry.format('queue="a"') + '<policyEntry topic="t"/>'
        )
        self.assert_means(
            document(within("destinationPolicy/policyMap", xml)),
            every="maximumRedeliveries: 0, alwaysRetroactive: true",
            destinations="queue.a: , topic.t: {alwaysRetroactive: false}",
        )
        self.assertIn("would bound queues too", self.notes)
        self.assertEqual(self.notes.count("means nothing for a queue"), 2)

    def test_a_grace_multiplier_is_covered_or_explained(self):
        for factor, wanted in (
            ("1.5", "is not needed"),
            ("2", "is not needed"),
            ("4.5", "heartBeatGrace to 2.5 times"),
            ("long", "must be a number"),
        ):
            uri = f"stomp://127.0.0.1:0?transport.hbGracePeriodMultiplier={factor}"
            self.assert_means(document("", connectors=connectors(uri)))
            self.assertIn(wanted, self.notes)

    def test_redelivery_policies(self):
        xml = within(
            "plugins/redeliveryPlugin/redeliveryPolicyMap/redeliveryPolicyMap",
            """<redeliveryPolicyEntries>
              <redeliveryPolicy queue="a" maximumRedeliveries="-1" initialRedeliveryDelay="200"
                  useExponentialBackOff="true" maximumRedeliveryDelay="9000"/>
            </redeliveryPolicyEntries>
            <defaultEntry>
              <redeliveryPolicy initialRedeliveryDelay="50" redeliveryDelay="50"
                  useCollisionAvoidance="true"/>
            </defaultEntry>""",
        )
        self.assert_means(
            document(xml),
            every="redeliveryStrategy: fixed, redeliveryDelay: 50ms, redeliveryJitter: 0.15",
            destinations="queue.a: {redeliveryStrategy: exponential, redeliveryDelay: 200ms,"
            "redeliveryFactor: 5, redeliveryJitter: 0, maximumRedeliveryDelay: 9s,"
            "maximumRedeliveries: unlimited}",
        )

    def test_declared_and_virtual_destinations_route_as_they_did(self):
        self.convert(
            document(
                '<destinations><queue physicalName="VTC.billing.news"/></destinations>'
                + virtual("""<virtualTopic name="news" prefix="VTC.*."/>
                <compositeQueue name="in" forwardOnly="false"><forwardTo>
                  <queue physicalName="all"/>
                  <filteredDestination selector="size IN ('l', 'xl')" queue="big"/>
                </forwardTo></compositeQueue>""")
            )
        )
        self.assertEqual(self.notes, "")
        broker = self.broker(self.yaml)
        sender = self.connect(broker)
        for name, size in (("/queue/in", "s"), ("/queue/in", "xl"), ("/topic/news", "m")):
            sender.send(name, size, {"size": size})
        for name, bodies in (
            ("in", ["s", "xl"]),
            ("all", ["s", "xl"]),
            ("big", ["xl"]),
            ("VTC.billing.news", ["m"]),
        ):
            self.connect(broker).subscribe(f"/queue/{name}").gets(bodies)

    def test_a_forward_that_the_broker_would_refuse_is_left_out(self):
        def composite(name, targets):
            return f'<compositeQueue name="{name}">{within("forwardTo", targets)}</compositeQueue>'

        targets = """<queue physicalName="a"/><topic physicalName="b"/>
            <filteredDestination selector="XPATH '/order'" queue="c"/>"""
        self.assert_means(
            document(virtual(composite("a", targets))),
            "virtualTopics: []",
            "queue.a: {forwardTo: topic.b, forwardOnly: false}",
        )
        self.assertIn("XPATH", self.notes)
        circle = composite("a", '<queue name="b"/>') + composite("b", '<queue name="a"/>')
        self.assertIn("circle", self.attempt(document(virtual(circle))).stderr)

    def test_interceptors_replace_the_default_virtual_topics(self):
        self.assert_means(document(virtual("")), "virtualTopics: []")
        self.assertIn("virtualTopics empty", self.notes)

    def test_a_database_is_suggested_without_its_password(self):
        bean = """<bean id="ds" class="a.B"><property name="password" value="hunter2"/>
            <property name="url" value="jdbc:postgresql://db:5433/mq?password=hunter2"/>
            <property name="username" value="ann"/></bean>"""
        store = within("persistenceAdapter", '<jdbcPersistenceAdapter dataSource="#ds"/>')
        self.assert_means(document(store, beans=bean))
        self.assertIn("#data: postgresql://ann:${file:PATH}@db:5433/mq\n", self.yaml)
        self.assertNotIn("hunter2", self.yaml)


class Access(Case):
    USERS = """<simpleAuthenticationPlugin {}><users>
        <authenticationUser username="ann" password="{}" groups="clerks, idle"/>
        </users></simpleAuthenticationPlugin>"""
    UNKNOWN = USERS.format("", "${ann.password}")

    def test_users_log_in_with_their_passwords_and_their_groups_rights(self):
        rights = within(
            "authorizationPlugin/map/authorizationMap/authorizationEntries",
            """<authorizationEntry queue="orders.>" read="clerks" write="clerks" admin="clerks"/>
            <authorizationEntry queue="open" write="*"/>""",
        )
        users = self.USERS.format('anonymousAccessAllowed="true"', "hunter2")
        shown = self.convert(document(within("plugins", rights + users)))
        self.assertIn("admin: [queue.orders.>]", shown)
        self.assertNotIn("hunter2", self.yaml)
        self.assertIn("ANYONE", self.notes)
        self.assertRegex(self.notes, "differs in read: a virtual topic's queue .* dead letter")

        broker = self.broker(self.yaml)
        ann = self.connect(broker, headers={"login": "ann", "passcode": "hunter2"})
        stranger = self.connect(broker, headers={"login": None, "passcode": None})
        for client in (ann, stranger):
            client.send("/queue/open", "a")
        ann.send("/queue/orders.eu", "b")
        ann.subscribe("/queue/orders.>").gets(["b"])
        ann.refused("SEND", {"destination": "/queue/other"})
        stranger.refused("SEND", {"destination": "/queue/orders.eu"})

    def test_a_password_that_is_not_known_lets_nobody_in(self):
        for password in ("${ann.password}", "ENC(abc)", ""):
            self.assert_means(
                document(within("plugins", self.USERS.format("", password))),
                "groups: {clerks: , idle: }\n"
                "users: {ann: {groups: [clerks, idle], read: '>', write: '>'}}",
            )
            self.assertIn("millrace passwd", self.notes)

    def test_an_open_broker_stays_open_and_says_so(self):
        self.assert_means(
            document("", connectors=EXPOSED), "listen: stomp://0.0.0.0:0\nallowAnonymous: true"
        )
        self.assertRegex(self.notes, "^a.xml, line 4: .*ANYONE")

    def test_a_guard_that_is_not_carried_over_leaves_the_broker_shut(self):
        (self.folder / "more.xml").write_text('<broker brokerName="fetched"/>')
        entity = '<!DOCTYPE beans [<!ENTITY more SYSTEM "more.xml">]>'
        for head, body, attributes in (
            ("", within("plugins", '<jaasAuthenticationPlugin configuration="a"/>'), ""),
            ("", within("plugins", '<bean class="shop.Gate"/>'), ""),
            ("", within("plugins/simpleAuthenticationPlugin", ""), ""),
            ("", within("plugins/authorizationPlugin", ""), ""),
            ("", "", 'plugins="#gate"'),
            ("", '<xi:include href="more.xml"/>', ""),
            (entity, "&more;", ""),
        ):
            self.assert_means(
                head + document(body, attributes, EXPOSED),
                "listen: stomp://0.0.0.0:0\nusers: {nobody: }",
            )
            self.assertIn("nobody can log in", self.notes)

    def test_rights_that_are_not_carried_over_are_not_replaced_by_all(self):
        ldap = within("authorizationPlugin/map", "<cachedLDAPAuthorizationMap/>")
        for plugin in (ldap, '<bean class="shop.Gate"/>'):
            shown = self.convert(document(within("plugins", self.UNKNOWN + plugin)))
            self.assertNotRegex(shown, "read:|write:")


class Files(Case):
    CLEAN = document(policies('<policyEntry queue="a" memoryLimit="1mb"/>'), 'brokerName="Zoë €"')

    def test_as_people_save_and_spell_them(self):
        wanted = self.convert(self.CLEAN)
        self.assertIn("Zoë €", wanted)
        bean = """<bean class="org.apache.activemq.broker.region.policy.PolicyEntry">
            <property name="queue" value="a"/>
            <property name="memoryLimit"><value> 1 mb </value></property></bean>"""
        for variant in (
            "\ufeff" + self.CLEAN.replace("\n", "\r\n"),
            self.CLEAN.encode("utf-16"),
            ('<?xml version="1.0" encoding="windows-1252"?>' + self.CLEAN).encode("cp1252"),
            re.sub("<(/?)", r"<\1amq:", self.CLEAN),
            re.sub("</?beans.*?>", "", self.CLEAN),
            re.sub("<policyEntry .*?>", f"<list>{bean}</list>", self.CLEAN),
        ):
            self.assertEqual(self.convert(variant), wanted)

    def test_what_is_unknown_or_refused_gets_a_note_with_its_line(self):
        xml = policies(
            '\n<policyEntry queue="a*" memoryLimit="1mb"/>',
            '\n<policyEntry queue="b" memoryLimit="lots" novelty="7"><rarity/></policyEntry>',
        )
        attributes = 'brokerName="${name}" destinations="#list"'
        self.assert_means(document(xml, attributes), destinations="queue.b: ")
        for wanted in (
            r"line 2: brokerName .*\${name}",
            "line 2: destinations is not carried over",
            "line 4: .*whole segment",
            "line 5: memoryLimit .*must be a size",
            "line 5: novelty=7",
            "line 5: <rarity>",
        ):
            self.assertRegex(self.notes, wanted)

    def test_text_never_becomes_a_setting(self):
        for line_end in ("&#10;", "&#13;", "&#x85;", "&#x2028;"):
            text = f"a{line_end}allowAnonymous: true{line_end}#"
            self.assert_means(document(f'<odd name="{text}"/>', f'brokerName="{text}"'))

    def test_a_value_that_means_something_to_yaml_stays_text(self):
        for name in ("null", "~", "- a", "#a", "*a", "!a"):
            self.assert_means(document("", f'brokerName="{name}"'), f"brokerName: '{name}'")

    def test_a_bad_file_prints_only_its_cause(self):
        entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
        for xml, wanted in (
            ("", "empty"),
            ("<beans/>", "no <broker>"),
            (self.CLEAN.replace("1mb", "a&b"), "line 3, .*bare &"),
            (self.CLEAN.encode("cp1252"), "line 2, .*encoding"),
            ("<a>" * 1000, "nested"),
            (f'<!DOCTYPE a [<!ENTITY e0 "{"x" * 999}">{entities}]><a>&e10;</a>', "amplification"),
        ):
            done = self.attempt(xml)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertRegex(done.stderr, f"^millrace: a.xml.*{wanted}.*\n$")

    @unittest.skipUnless(DEBIAN.is_dir(), "needs Debian's activemq")
    def test_every_example_of_debians_package(self):
        examples = [*DEBIAN.glob("activemq*.xml"), *Path("/etc/activemq").glob("*/*/activemq.xml")]
        self.assertTrue(examples)
        for path in examples:
            with self.subTest(path.name):
                shown = self.convert(path.read_bytes())
                xml = re.sub("(?s)<!--.*?-->", "", path.read_text())
                for port in re.findall(r'<transportConnector [^>]*?uri="[^"]*?(:\d+)', xml):
                    self.assertIn(port, self.yaml)
                self.assertEqual("allowAnonymous: true" in shown, "ANYONE" in self.notes)


if __name__ == "__main__":
    harness.main()
