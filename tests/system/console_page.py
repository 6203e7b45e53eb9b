"""Uses the console as a person would: with a pointer and a keyboard, on what can be seen."""

import json

import chromium
import harness
from admin_client import ADMIN, Admin

DIALOG = "dialog[open]"

# The middle of the first such element that is shown, enabled and not covered, once it is in view.
FIND = """(within, containing, selector, label) => {
  const scopes = [...document.querySelectorAll(within)];
  const found = scopes.filter((scope) => scope.textContent.includes(containing))
    .flatMap((scope) => [...scope.querySelectorAll(selector)])
    .find((one) => one.checkVisibility() && !one.disabled && (!label || one.textContent === label));
  if (!found) return null;
  found.scrollIntoView({block: "nearest", inline: "nearest"});
  const box = found.getClientRects()[0];
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  window.aim = found;
  return found.contains(document.elementFromPoint(x, y)) && {x, y};
}"""

# A reply may move the element between the aim and the click. Such a click must do nothing.
GUARD = """addEventListener("click", window.guard ??= (event) => {
  if (!event.isTrusted || !window.aim) return;
  if (aim.contains(event.target)) return (aim = null);
  event.preventDefault();
  event.stopPropagation();
}, true)"""


class ConsoleCase(harness.TestCase):
    """The cases of a class share one browser."""

    @classmethod
    def setUpClass(cls):
        cls.page = chromium.Page()
        cls.addClassCleanup(cls.page.close)

    def setUp(self):
        self.resize(1280, 900)
        self.addCleanup(self.page.open, "about:blank")

    def start(self, settings="", args=ADMIN):
        self.server = self.broker(settings, args=args)
        self.admin = Admin(self.server)
        self.origin = f"http://127.0.0.1:{self.admin.port}"
        self.client = self.connect(self.server)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.page.call("Emulation.setDeviceMetricsOverride", **size)

    def visit(self, place="", state="active"):
        self.page.open("about:blank").wait_for("location.href === 'about:blank'")
        self.page.open(f"{self.origin}/#/{place}")
        self.see("#state", state)

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.page.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText)")

    def wait_until(self, selector, condition):
        try:
            harness.eventually(lambda: condition(self.texts(selector)), selector)
        except AssertionError:
            self.fail(f"{selector} shows {self.texts(selector)}, in {self.texts('body')}")

    def see(self, selector, text):
        self.wait_until(selector, lambda texts: any(text in one for one in texts))

    def see_exactly(self, selector, expected):
        self.wait_until(selector, lambda texts: texts == expected)

    def click(self, selector, label="", within="body", containing=""):
        script = f"({FIND})(...{json.dumps([within, containing, selector, label])})"
        harness.eventually(lambda: self.try_click(script), script)

    def try_click(self, find):
        if not (point := self.page.evaluate(f"{GUARD}; {find}")):
            return False
        for kind in "mousePressed", "mouseReleased":
            self.page.call(
                "Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point
            )
        return self.page.evaluate("!window.aim")

    def press(self, label, within="main", containing=""):
        self.click("button, a", label, within, containing)

    def answer(self, label):
        self.press(label, DIALOG)

    def type(self, selector, text, within="body"):
        self.click(selector, within=within)
        self.page.evaluate("document.activeElement.select()")
        self.page.call("Input.insertText", text=text)

    def choose(self, selector, value):
        choice = f"document.querySelector({json.dumps(selector)})"
        self.page.wait_for(f"{choice}?.checkVisibility()")
        self.page.evaluate(f"{choice}.value = '{value}'; {choice}.onchange(); 0")

    def alter_replies(self, path, change):
        """Passes the replies to a path through a script, for what is slow to bring about."""
        self.page.evaluate(f"""{{
          const original = window.realFetch ??= window.fetch;
          window.fetch = async (url, init) => {{
            const response = await original(url, init);
            if (!url.includes({json.dumps(path)})) return response;
            const reply = await response.json();
            {change};
            return Response.json(reply);
          }};
        }}""")
