// Text is sent as text. A file is sent as bytes, with its name in a header.
"use strict";

const ROOM = "/topic/chat";
const brokerURL = new URLSearchParams(location.search).get("broker") ?? "ws://127.0.0.1:61614";
const element = (id) => document.getElementById(id);

function showStatus(text, ready = false) {
  element("status").textContent = text;
  element("send").disabled = !ready;
}

function showMessage(message) {
  const item = document.createElement("li");
  if (message.headers.filename) {
    const link = item.appendChild(document.createElement("a"));
    link.href = URL.createObjectURL(
      new Blob([message.binaryBody], { type: "application/octet-stream" }),
    );
    link.download = message.headers.filename;
    link.textContent = `${link.download} (${message.binaryBody.length} bytes)`;
  } else {
    item.textContent = message.body;
  }
  element("messages").prepend(item);
}

const client = new StompJs.Client({
  brokerURL,
  onConnect() {
    client.watchForReceipt("joined", () => showStatus(`Connected to ${brokerURL}`, true));
    client.subscribe(ROOM, showMessage, { receipt: "joined" });
  },
  onStompError: (frame) => showStatus(`The broker says: ${frame.headers.message}`),
  onWebSocketClose: () => showStatus(`No connection to ${brokerURL}. Trying again.`),
});

element("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = element("text").value;
  const [file] = element("file").files;
  event.target.reset();
  if (text) {
    client.publish({ destination: ROOM, body: text });
  }
  if (file) {
    const binaryBody = new Uint8Array(await file.arrayBuffer());
    client.publish({ destination: ROOM, binaryBody, headers: { filename: file.name } });
  }
});

client.activate();
