"""Cases on what STOMP clients get away with on ActiveMQ."""

from stomp_wire import EACH, Suite, check, equal, numbers

case = Suite()


@case
def server_header_mentions_activemq(t):
    server = t.connect().connected.headers["server"]
    check("ActiveMQ/" in server, f"the server header is {server!r}")


@case
def request_id_of_connect_is_answered(t):
    for name in ("request-id", "receipt"):
        headers = t.connect(headers={name: "a:1"}).connected.headers
        equal([headers.get("response-id"), headers.get("receipt-id")], ["a:1", "a:1"], name)


@case
def session_is_the_client_id_or_a_made_one(t):
    equal(t.connect(headers={"client-id": t.name}).connected.headers["session"], t.name, "session")
    check(t.connect().connected.headers["session"].startswith("ID:"), "no ID: in the session")


@case
def client_of_1_1_may_end_lines_with_crlf(t):
    client = t.connect("1.1", eol="\r\n")
    client.write(f"SUBSCRIBE\r\nid:1\r\ndestination:{t.queue}\r\n\r\n\0".encode())
    client.write(f"SEND\r\ndestination:{t.queue}\r\n\r\nx\0".encode())
    client.gets(["x"])


@case
def stray_bytes_between_frames_are_skipped(t):
    client = t.consumer(t.queue)
    strays = ["\0", " ", "\t\r\n", "\0\n\0"]
    for n, stray in enumerate(strays):
        client.write(f"{stray}SEND \ndestination:{t.queue}\n\n{n}\0".encode())
    client.gets(numbers(len(strays)))


@case
def undefined_escape_stays_as_typed(t):
    for version in ("1.1", "1.2"):
        client = t.connect(version).subscribe(t.queue + version)
        client.write(f"SEND\ndestination:{t.queue}{version}\nk:D:\\temp\\\n\nx\0".encode())
        equal(client.message().headers["k"], "D:\\temp\\", "header")


@case
def ack_may_copy_the_headers_of_its_message(t):
    for version in ("1.0", "1.1", "1.2"):
        queue = t.queue + version
        client = t.connect(version).subscribe(queue, "client")
        client.send(queue, "anvil", {"content-length": 5})
        headers = client.message().headers
        client.request("ACK", {**headers, "id": headers.get("ack")})
        client.disconnect()
        t.consumer(queue).quiet()


@case
def subscription_id_may_be_empty(t):
    client = t.connect("1.1").subscribe(t.topic, id="").subscribe(t.queue, EACH, id="")
    client.send(t.queue, "x")
    message = client.message()
    equal(message.headers["subscription"], "", "subscription")
    client.ack(message)
    client.unsubscribe("")


@case
def ack_after_unsubscribe_draws_no_error(t):
    for version in ("1.0", "1.2"):
        client = t.connect(version).subscribe(t.queue + version, EACH)
        client.send(t.queue + version, "x")
        message = client.message()
        client.unsubscribe()
        client.ack(message)
        t.consumer(t.queue + version).gets(["x"])


@case
def acks_of_a_transaction_may_be_repeated_and_out_of_order(t):
    client = t.connect("1.1").subscribe(t.queue, "client")
    client.send_all(t.queue, numbers(3))
    first, second, _ = client.take(3)
    client.begin("tx")
    for message in (second, first, second):
        client.ack(message, "tx")
    client.commit("tx")
    client.disconnect()
    t.consumer(t.queue).gets(["2"])
