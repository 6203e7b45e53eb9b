"""Cases on connecting, framing, headers, heart-beats, receipts and errors."""

import time

from stomp_wire import EACH, Suite, check, encode, equal, now_ms, numbers, redelivered

case = Suite()


def round_trip(t, body="x", headers=None, version="1.2"):
    client = t.connect(version).subscribe(t.queue)
    client.send(t.queue, body, headers)
    return client.message()


# Connecting


@case
def connect_without_accept_version_speaks_1_0(t):
    equal(t.connect(None).version, "1.0", "version")


@case
def connect_picks_highest_shared_version(t):
    for offer, wanted in (("1.0", "1.0"), ("1.0,1.1", "1.1"), ("1.0,1.1,1.2", "1.2")):
        equal(t.connect(offer).connected.headers.get("version"), wanted, f"answer to {offer}")


@case
def connect_with_stomp_verb(t):
    client = t.connect(verb="STOMP").subscribe(t.queue)
    client.send(t.queue, "x")
    client.gets(["x"])


@case
def connect_without_shared_version_is_refused(t):
    client = t.open()
    client.hello("9.9")
    client.expect("ERROR")
    client.expect_close()


@case
def connect_with_client_id_in_use_is_refused(t):
    first = t.connect(headers={"client-id": t.name})
    second = t.open()
    second.hello("1.2", {"client-id": t.name})
    second.expect("ERROR")
    first.send(t.topic)


@case
def disconnect_receipt_covers_earlier_sends(t):
    producer = t.connect()
    for text in numbers(50):
        producer.post("SEND", {"destination": t.queue}, text)
    producer.disconnect()
    t.consumer(t.queue).gets(numbers(50))


# Framing


@case
def frame_with_crlf_line_ends(t):
    client = t.connect(eol="\r\n").subscribe(t.queue)
    client.write(encode("SEND", {"destination": t.queue, "k": "v"}, "a\r\nb", eol="\r\n"))
    message = client.message()
    equal((message.headers.get("k"), message.body), ("v", b"a\r\nb"), "header and body")


@case
def frame_split_byte_by_byte(t):
    client = t.connect().subscribe(t.queue)
    for byte in encode("SEND", {"destination": t.queue, "k": "é:1", "content-length": 3}, "a\0b"):
        client.write(bytes([byte]))
        time.sleep(0.003)
    message = client.message()
    equal((message.headers.get("k"), message.body), ("é:1", b"a\0b"), "header and body")


@case
def frames_in_one_write_with_blank_lines_between(t):
    client = t.connect().subscribe(t.queue)
    frames = [encode("SEND", {"destination": t.queue}, "0123"[n]) + b"\n" * n for n in range(4)]
    client.write(b"".join(frames))
    client.gets(numbers(4))


@case
def body_with_nul_bytes_and_content_length(t):
    body = bytes(range(256)) + b"\0\0"
    message = round_trip(t, body, {"content-length": len(body)})
    equal(message.body, body, "body")
    equal(message.headers.get("content-length"), str(len(body)), "content-length")


@case
def body_may_be_empty(t):
    client = t.connect().subscribe(t.queue)
    client.send(t.queue)
    client.send(t.queue, headers={"content-length": 0})
    client.gets(["", ""])


@case
def body_of_one_megabyte(t):
    body = bytes(range(256)) * 4096
    check(round_trip(t, body, {"content-length": len(body)}).body == body, "body changed")


@case
def utf8_in_body_headers_and_destination(t):
    text, queue = "żółw 水車 🌊", t.queue + ".młyn"
    client = t.consumer(queue)
    client.send(queue, text, {"größe": text})
    message = client.message()
    equal(message.body.decode(), text, "body")
    equal(message.headers.get("größe"), text, "header")
    equal(message.headers.get("destination"), queue, "destination")


# Headers


@case
def header_escaping_1_2(t):
    message = round_trip(t, headers={"k": "a:b\nc\\d\re"})
    check(r"k:a\cb\nc\\d\re" in message.lines, f"wrong escapes in {message.lines}")


@case
def header_escaping_1_1(t):
    message = round_trip(t, headers={"k": "a:b\nc\\d"}, version="1.1")
    check(r"k:a\cb\nc\\d" in message.lines, f"wrong escapes in {message.lines}")


@case
def header_colons_are_not_escaped_in_1_0(t):
    message = round_trip(t, headers={"at": "12:30:45"}, version="1.0")
    check("at:12:30:45" in message.lines, f"value changed in {message.lines}")


@case
def header_repeated_first_value_wins(t):
    client = t.consumer(t.queue)
    client.write(f"SEND\ndestination:{t.queue}\nk:first\nk:second\n\nx\0".encode())
    equal(client.message().headers.get("k"), "first", "k")


@case
def header_values_keep_spaces_and_names_keep_case(t):
    sent = {"pad": "  a b  ", "empty": "", "Key": "upper", "key": "lower"}
    got = round_trip(t, headers=sent).headers
    equal({name: got.get(name) for name in sent}, sent, "headers")


@case
def headers_with_a_standard_meaning_pass_through(t):
    sent = {
        "content-type": "application/json",
        "correlation-id": "c-17",
        "type": "order",
        "reply-to": t.queue + ".replies",
        "expires": str(now_ms() + 600_000),
    }
    got = round_trip(t, "{}", sent).headers
    equal({name: got.get(name) for name in sent}, sent, "headers")


@case
def headers_added_by_the_broker(t):
    client = t.connect().subscribe(t.queue, id="orders")
    client.send_all(t.queue, numbers(5))
    messages = client.take(5)
    equal(len({m.headers["message-id"] for m in messages}), 5, "distinct message ids")
    headers = messages[-1].headers
    equal(headers.get("destination"), t.queue, "destination")
    equal(headers.get("subscription"), "orders", "subscription")
    check(abs(int(headers["timestamp"]) - now_ms()) < 60_000, "timestamp is not epoch ms")
    check("receipt" not in headers, "the producer's receipt header reached the consumer")
    check(not any(map(redelivered, messages)), "first delivery marked redelivered")


@case
def priority_header_is_kept_and_defaults_to_4(t):
    equal(round_trip(t).headers.get("priority"), "4", "default priority")
    client = t.consumer(t.topic)
    client.send(t.topic, "x", {"priority": 9})
    equal(client.message().headers.get("priority"), "9", "priority")


@case
def persistent_header_is_kept_and_defaults_to_off(t):
    client = t.consumer(t.queue)
    for value, wanted in (("true", True), ("false", False), (None, False)):
        client.send(t.queue, "x", {"persistent": value})
        equal(client.message().headers.get("persistent") == "true", wanted, f"persistent:{value}")


# Heart-beats


@case
def heartbeat_is_off_unless_asked_for(t):
    client = t.connect()
    client.quiet(1.0)
    check(not client.fill(time.monotonic() + 2.0), "bytes on an idle connection")
    client.send(t.topic)


@case
def heartbeat_from_broker(t):
    client = t.connect(headers={"heart-beat": "0,500"})
    offered = int(client.connected.headers["heart-beat"].split(",")[0])
    check(0 < offered <= 1000, f"broker offers to beat every {offered} ms")
    client.buffer.clear()
    for _ in range(3):
        check(client.fill(time.monotonic() + 3.0), "no heart-beat for 3 s")
    equal(bytes(client.buffer).strip(b"\r\n"), b"", "bytes other than line ends")


@case
def heartbeat_from_client_keeps_connection_open(t):
    client = t.connect(headers={"heart-beat": "1000,0"})
    for _ in range(20):
        client.write(b"\n")
        client.quiet(0.25)
    client.send(t.topic)


@case
def heartbeat_missed_closes_connection_and_frees_messages(t):
    silent = t.connect(headers={"heart-beat": "1000,0"}).subscribe(t.queue, EACH)
    t.connect().send(t.queue, "x")
    silent.message()
    silent.expect_close()
    t.consumer(t.queue).gets(["x"])


# Receipts and errors


@case
def receipt_for_every_command(t):
    client = t.consumer(t.queue, EACH)
    client.send_all(t.queue, numbers(2))
    first, second = client.take(2)
    client.ack(first)
    client.nack(second)
    client.begin("a")
    client.commit("a")
    client.begin("b")
    client.abort("b")
    client.unsubscribe()
    client.disconnect()


@case
def receipts_for_pipelined_sends(t):
    client = t.connect()
    for text in numbers(30):
        client.post("SEND", {"destination": t.topic, "receipt": text})
    got = [client.expect("RECEIPT").headers.get("receipt-id") for _ in range(30)]
    equal(got, numbers(30), "receipt ids")
    client.quiet()


@case
def error_for_unknown_command(t):
    client = t.connect()
    client.post("FROBNICATE", {})
    check(client.expect("ERROR").headers.get("message"), "ERROR has no message header")
    client.expect_close()


@case
def error_for_send_before_connect(t):
    consumer = t.consumer(t.queue)
    t.open().refused("SEND", {"destination": t.queue}, "x")
    consumer.quiet()


@case
def error_names_the_receipt_of_the_bad_frame(t):
    error = t.connect().refused("SEND", {}, "no destination")
    equal(error.headers.get("receipt-id"), "refused", "receipt-id")


@case
def error_for_incomplete_subscribe(t):
    t.connect().refused("SUBSCRIBE", {"destination": t.queue})
    t.connect().refused("SUBSCRIBE", {"id": "s"})


@case
def error_for_unknown_transaction(t):
    t.connect().refused("COMMIT", {"transaction": "none"})
    t.connect().refused("ABORT", {"transaction": "none"})
    t.connect().refused("SEND", {"destination": t.queue, "transaction": "none"})
