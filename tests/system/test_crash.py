"""Kills or stops millraced at seeded moments under pipelined load, and checks what survives.

Each operation is a list of effects on queues. After a restart the queues must hold exactly what
some set of whole operations would leave, in order, and that set must include every confirmed one.
A message of AUTO may also have gone to its ack:auto consumer, and after a stop it is not in both.
With a bit flipped in the store, each of those messages comes unchanged, or its loss is named.
"""

import itertools
import random
import re
import signal
import tempfile
import time
from dataclasses import dataclass, field

import harness
import stomp_wire
from test_damage import files_of, millrace
from unreliable_disk import UnreliableDisk

WORK, SIDE, DEAD = "/queue/work", "/queue/side", "/queue/ActiveMQ.DLQ"
AUTO, TOPIC = "/queue/auto", "/topic/news"
DURABLE = {"activemq.subscriptionName": "reader"}
PERSISTENT = {"persistent": "true"}
DATABASE, LOG = "millrace.db", "millrace.db-wal"
REFUSAL = "is damaged|has format version"
LIVES = 9
BURST = 60
FLIPS = 4


@dataclass
class Operation:
    adds: list = field(default_factory=list)  # of (destination, number)
    removes: list = field(default_factory=list)  # numbers, from WORK
    confirmed: bool = False


def number_of(message):
    return int(message.body[:12])


def restore(folder, files):
    for file in folder.iterdir():
        file.unlink()
    for file, content in files.items():
        file.write_bytes(content)


class Load:
    """One connection's traffic during one life of the broker, and a slow consumer beside it."""

    def __init__(self, client, slow, dice, numbers):
        self.client, self.dice, self.numbers = client, dice, numbers
        self.slow = slow.subscribe(AUTO)
        self.consumed = set()  # by the slow consumer, and so gone from AUTO
        self.stopped = False
        self.operations = []
        self.sent = {}  # bodies, by number
        self.delivered = set()
        self.unsettled = []
        self.frames = []
        self.confirmations = 0
        client.subscribe(WORK, "client-individual", {"activemq.prefetchSize": 100})

    def post(self, command, headers, body=b""):
        self.frames.append(stomp_wire.encode(command, headers, body))

    def send(self, operation, destination, headers, size=None):
        number = next(self.numbers)
        operation.adds += [(name, number) for name in destination.split(",")]
        body = b"%-*d" % (size or self.dice.choice([12, 12, 1000, 9000]), number)
        self.sent[number] = body
        self.post("SEND", {"destination": destination, **PERSISTENT, **headers}, body)

    def settle(self, operation, command, headers):
        message = self.unsettled.pop(self.dice.randrange(min(len(self.unsettled), 5)))
        operation.removes.append(number_of(message))
        self.post(command, {"id": message.headers["ack"], **headers})

    def transact(self, operation, receipt):
        inside = {"transaction": "t" + receipt["receipt"]}
        self.post("BEGIN", inside)
        for destination in self.dice.choices([WORK, SIDE, TOPIC], k=3):
            self.send(operation, destination, inside)
        if self.dice.random() < 0.1:
            operation.adds.clear()
            self.post("ABORT", inside | receipt)
            return
        for _ in range(min(2, len(self.unsettled))):
            self.settle(operation, "ACK", inside)
        self.post("COMMIT", inside | receipt)

    def start_operation(self):
        self.operations.append(Operation())
        return self.operations[-1], {"receipt": str(len(self.operations) - 1)}

    def add_operation(self):
        operation, receipt = self.start_operation()
        choice = self.dice.random()
        if choice < 0.2:
            self.transact(operation, receipt)
        elif choice < 0.27:
            names = self.dice.sample([WORK, SIDE, AUTO, TOPIC], self.dice.randint(2, 3))
            self.send(operation, ",".join(names), receipt)
        elif choice < 0.34:
            self.send(operation, AUTO, receipt, size=self.dice.choice([12, 40_000]))
        elif choice < 0.65 or not self.unsettled:
            self.send(operation, WORK, receipt)
        elif choice < 0.7:
            self.settle(operation, "NACK", {"requeue": "false", **receipt})
            operation.adds.append((DEAD, operation.removes[0]))
        else:
            self.settle(operation, "ACK", receipt)

    def write_burst(self):
        for _ in range(BURST):
            self.add_operation()
        self.flush()

    def flush(self):
        self.client.write(b"".join(self.frames))
        self.frames.clear()

    def read(self):
        """False at the end of the stream."""
        frame = self.client.inbox.popleft() if self.client.inbox else self.client.read()
        if not frame:
            stomp_wire.check(self.client.closed, "the broker has gone silent")
        elif frame.command == "MESSAGE":
            self.delivered.add((WORK, number_of(frame)))
            self.unsettled.append(frame)
        elif self.stopped and frame.command == "ERROR":
            stomp_wire.equal(frame.headers["millrace-status"], "MR_ECLOSED", frame.body)
        else:
            stomp_wire.check(frame.command == "RECEIPT", stomp_wire.describe(frame))
            self.operations[int(frame.headers["receipt-id"])].confirmed = True
            self.confirmations += 1
        return bool(frame)

    def read_until(self, confirmations):
        while self.confirmations < confirmations:
            stomp_wire.check(self.read(), "the broker closed the connection")

    def end_at_any_moment(self):
        self.write_burst()
        time.sleep(self.dice.random() / 200)

    def end_amid_receipts(self):
        self.write_burst()
        self.read_until(len(self.operations) - self.dice.randrange(BURST))

    def end_at_the_receipt_of_a_long_write(self):
        """A receipt that came before its commit would be furthest ahead of it here."""
        operation, receipt = self.start_operation()
        self.send(operation, SIDE, receipt, size=1_000_000)
        self.flush()
        self.read_until(len(self.operations))

    def run_and_end(self, broker, life):
        for _ in range(self.dice.randint(2, 8)):
            self.write_burst()
            self.read_until(len(self.operations) - self.dice.randrange(BURST))
        endings = (
            self.end_at_any_moment,
            self.end_amid_receipts,
            self.end_at_the_receipt_of_a_long_write,
        )
        endings[life % len(endings)]()
        self.slow.write(b"\n")  # if that is unread at a kill, the kernel resets the connection
        self.stopped = life % 4 == 1
        if self.stopped:
            broker.signal(signal.SIGTERM)
        else:
            broker.kill()
        frames = [*self.slow.inbox, *iter(self.slow.read, None)]
        self.consumed = {number_of(frame) for frame in frames if frame.command == "MESSAGE"}
        self.delivered |= {(AUTO, number) for number in self.consumed}
        while self.read():
            pass
        if self.stopped:
            stomp_wire.equal(broker.wait_exit(), 0, "exit status")

    def explain(self, before, found):
        """What the queues would hold after each operation that is known to have happened."""
        present = {(name, number) for name, numbers in found.items() for number in numbers}
        seen = present | self.delivered
        expected = {name: dict.fromkeys(numbers) for name, numbers in before.items()}
        for operation in self.operations:
            if (
                operation.confirmed
                or any(add in seen for add in operation.adds)
                or any((WORK, number) not in present for number in operation.removes)
            ):
                for name, number in operation.adds:
                    expected[name][number] = None
                for number in operation.removes:
                    del expected[WORK][number]
        for number in self.consumed:
            if self.stopped or (AUTO, number) not in present:
                del expected[AUTO][number]
        return {name: list(numbers) for name, numbers in expected.items()}


class CrashTests(harness.TestCase):
    def bodies(self, broker):
        """Reads each destination up to a marker, and acknowledges only the marker."""
        client = self.connect(broker, headers={"client-id": "checker"})
        found = {}
        for name in (WORK, SIDE, DEAD, AUTO, TOPIC):
            headers = {"activemq.prefetchSize": 30000, **(DURABLE if name == TOPIC else {})}
            client.subscribe(name, "client-individual", headers, id=name)
            client.send(name, "end", PERSISTENT)
            found[name] = []
            while (message := client.message()).body != b"end":
                found[name].append(message.body)
            client.ack(message)
        client.disconnect()
        return found

    def contents(self, broker):
        found = self.bodies(broker)
        return {name: [int(body) for body in bodies] for name, bodies in found.items()}

    def survive(self, broker, seed):
        dice, numbers = random.Random(seed), iter(range(10**9))
        held = self.contents(broker)
        for life in range(LIVES):
            load = Load(self.connect(broker), self.connect(broker), dice, numbers)
            load.run_and_end(broker, life)
            found = self.contents(broker.start())
            for name, expected in load.explain(held, found).items():
                place = f"in {name} after life {life} of seed {seed}"
                self.assertEqual(sorted(set(expected) - set(found[name])), [], f"lost {place}")
                self.assertEqual(sorted(set(found[name]) - set(expected)), [], f"extra {place}")
                self.assertTrue(found[name] == expected, f"out of order {place}")
            held = found
        self.assertTrue(all(held[name] for name in (WORK, SIDE, DEAD, TOPIC)))

    @staticmethod
    def settings(inline, memory):
        entry = f"{{optimizedDispatch: {inline}, memoryLimit: {memory}}}"
        return f"destinations:\n  queue.>: {entry}\n  topic.>: {entry}\n"

    def test_sigkill_pooled(self):
        self.survive(self.broker(self.settings(inline=False, memory="32MiB")), seed=1)

    def test_sigkill_inline_while_paging(self):
        self.survive(self.broker(self.settings(inline=True, memory="256KiB")), seed=2)

    def survive_power_cuts(self, settings, seed):
        disk = UnreliableDisk(self)
        disk.switch_on("volatile")
        self.survive(self.broker(settings, **disk.broker_options), seed)

    def test_power_cut_pooled_while_paging(self):
        self.survive_power_cuts(self.settings(inline=False, memory="256KiB"), seed=3)

    def test_power_cut_inline(self):
        self.survive_power_cuts(self.settings(inline=True, memory="32MiB"), seed=4)

    def salvage(self, broker, sound, place):
        """Lost acknowledgements may bring messages back, so this asks less than `recover` does."""
        with tempfile.TemporaryDirectory() as saved:
            salvage = millrace("store", "salvage", broker.data, saved)
            if salvage.returncode:
                self.assertRegex(salvage.stderr, REFUSAL, place)
                return
            with harness.Broker(data=saved) as rescue:
                found = self.bodies(rescue)
        for body in itertools.chain(*found.values()):
            self.assertTrue(body == self.sent.get(int(body)), f"changed {place}")
        findings = salvage.stdout.splitlines()[:-1]
        self.assertTrue(findings or found == sound, f"lost in silence {place}")

    def recover(self, broker, sound, place):
        """Holds a damaged store against what the sound one gave. True if damage was noticed."""
        try:
            found = self.bodies(broker.start())
        except (AssertionError, stomp_wire.Failure):  # it refuses to start, or to take the marker
            broker.process.kill()
            broker.wait_exit()
            self.assertRegex(broker.log, REFUSAL, place)
            self.salvage(broker, sound, place)
            return True
        broker.kill()
        missing = 0
        for name, bodies in found.items():
            kept = set(bodies)
            self.assertTrue(bodies == [b for b in sound[name] if b in kept], f"changed {place}")
            missing += len(sound[name]) - len(bodies)
        counts = re.findall(r"has lost (\d+) of", broker.log)
        named = broker.log.count("is set aside") + sum(map(int, counts))
        self.assertEqual(missing, named, f"{place}:\n{broker.log}")
        return named > 0

    def flip_bits(self, broker, name, files, sound, dice):
        """Every other flip is aimed at a message, as much of a file is free pages or old frames."""
        bodies, noticed = list(itertools.chain(*sound.values())), 0
        for number in range(FLIPS):
            content = bytearray(files[broker.data / name])
            place = dice.randrange(len(content))
            if number % 2:
                starts = (body[:12] for body in dice.sample(bodies, len(bodies)))
                place = next((content.find(s) for s in starts if content.count(s) == 1), place)
            content[place] ^= 1 << dice.randrange(8)
            restore(broker.data, files | {broker.data / name: content})
            noticed += self.recover(broker, sound, f"after a flip at {place} of {name}")
        return noticed

    def test_flipped_bits_after_a_stop_and_after_a_kill(self):
        dice, numbers = random.Random(5), iter(range(10**9))
        broker = self.broker(self.settings(inline=False, memory="256KiB"))
        held, self.sent = self.contents(broker), {}
        for life, names in [(1, [DATABASE]), (2, [DATABASE, LOG])]:
            load = Load(self.connect(broker), self.connect(broker), dice, numbers)
            load.run_and_end(broker, life)
            self.sent |= load.sent
            files = files_of(broker.data)
            sound = self.bodies(broker.start())
            found = {name: [int(body) for body in bodies] for name, bodies in sound.items()}
            self.assertEqual(found, load.explain(held, found))
            held = found
            broker.kill()
            noticed = [self.flip_bits(broker, name, files, sound, dice) for name in names]
            self.assertGreater(noticed[-1], 0)
            restore(broker.data, files)
            broker.start()


if __name__ == "__main__":
    harness.main()
