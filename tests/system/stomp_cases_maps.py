"""Cases on the transformation header, which turns maps into JSON or XML and back."""

import json
from xml.etree import ElementTree

from stomp_wire import Suite, check, equal

case = Suite()

JSON = {"transformation": "jms-map-json"}
XML = {"transformation": "jms-map-xml"}


def write_xml(values):
    """Takes {name: (type, markup)}."""
    entries = (
        f"<entry><string>{name}</string><{kind}>{markup}</{kind}></entry>"
        for name, (kind, markup) in values.items()
    )
    return f"<map>{''.join(entries)}</map>"


def read_xml(body):
    """Gives {name: (type, value)}, where a list or map is a list of the same."""

    def read(element):
        return element.tag, [read(child) for child in element] or element.text or ""

    return {name.text: read(value) for name, value in ElementTree.fromstring(body)}


@case
def map_keeps_its_types_from_xml_to_xml(t):
    plain = {"boolean": "true", "byte": "-128", "short": "7", "int": "3", "long": str(2**62)}
    plain |= {"float": "1.1", "double": "0.25", "char": "\u00e9", "string": "12", "null": ""}
    values = {kind: (kind, text) for kind, text in plain.items()}
    mixed = "<int>1</int><string>&lt;&amp;</string><int>2</int>"
    client = t.consumer(t.queue, headers={"transformation": "jms-xml"})
    client.send(t.queue, write_xml({**values, "list": ("list", mixed)}), {**XML, "k": "v"})
    message = client.message()
    values["list"] = ("list", [("int", "1"), ("string", "<&"), ("int", "2")])
    equal(read_xml(message.body), values, "values")
    equal([message.headers[name] for name in ("transformation", "k")], ["jms-map-xml", "v"])


@case
def map_goes_from_json_to_xml(t):
    entries = [{"string": ["city", "Oslo"]}, {"string": ["zip", 150]}, {"string": "n", "int": 3}]
    client = t.consumer(t.queue, headers=XML)
    client.send(t.queue, json.dumps({"map": {"entry": entries}}), JSON)
    wanted = {"city": ("string", "Oslo"), "zip": ("string", "150"), "n": ("int", "3")}
    equal(read_xml(client.message().body), wanted, "values")


@case
def map_goes_from_xml_to_json(t):
    client = t.consumer(t.queue, headers={"transformation": "jms-json"})
    for values in ({}, {"a": ("int", 1)}, {"a": ("string", "x"), "b": ("long", 2)}):
        client.send(t.queue, write_xml(values), XML)
    messages = client.take(3)
    equal({message.headers["transformation"] for message in messages}, {"jms-map-json"})
    empty, one, two = (json.loads(message.body)["map"] for message in messages)
    equal([empty, one], ["", {"entry": {"string": "a", "int": 1}}], "maps")
    equal(sorted(two["entry"], key=len), [{"string": ["a", "x"]}, {"string": "b", "long": 2}])


@case
def text_that_cannot_be_transformed_goes_on_with_an_error(t):
    client = t.consumer(t.queue)
    for transformation in ("jms-map-json", "jms-map-xml", "jms-object-xml"):
        client.send(t.queue, "hello", {"transformation": transformation})
        message = client.message()
        equal(message.body, b"hello", "body")
        check("transformation-error" in message.headers, f"no error in {message.headers}")


@case
def transformation_leaves_bytes_text_and_unknown_names_alone(t):
    client = t.consumer(t.queue, headers=JSON)
    client.send(t.queue, "<map/>", {**XML, "content-length": 6})
    client.send(t.queue, "plain")
    client.send(t.queue, "own", {"transformation": "home-made"})
    client.gets(["<map/>", "plain", "own"])
