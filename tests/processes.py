"""Real `tidefeed` processes and real brokers, for tests and benchmarks."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlencode

ROOT = Path(__file__).parent.parent
TIDEFEED = [sys.executable, "-m", "tidefeed"]
UNTRAINED = {"TIDEFEED_TRAINING_AUTOMATIC": "false"}  # a test that wants a trainer asks for one
KEYS = {
    name: f"{name}-key-that-is-only-for-these-tests" for name in ("read", "write", "admin", "shop")
}
SHOP = "https://shop.example"
PATIENCE = 300  # seconds; a first start compiles the kernels


def wait_for(condition, what="a condition", seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def environment(settings):
    variables = {f"TIDEFEED_{key.upper()}": str(value) for key, value in settings.items()}
    return os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"} | UNTRAINED | variables


def tidefeed(*arguments, **settings):
    """Run a command to its end. `settings` are named as in `server_port`."""
    return subprocess.run(
        [*TIDEFEED, *map(str, arguments)],
        env=environment(settings),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Process:
    """A child whose output goes to a file, and which does not outlive its `with` block."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("w") as output:
            command = list(map(str, command))
            self.child = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop(signal.SIGKILL)
        if kind:
            print(self.log, self.output[-5000:], sep="\n")

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, condition, what="a condition"):
        def check():
            assert self.child.poll() is None, f"the process has ended:\n{self.output}"
            return condition()

        return wait_for(check, what)

    def stop(self, how=signal.SIGTERM):
        self.child.send_signal(how)
        return self.child.wait(PATIENCE)


class Server(Process):
    """`tidefeed serve`, run in the folder above `data`."""

    key = None  # that `call` sends, unless it is given headers

    def __init__(self, data, *flags, port=0, **settings):
        self.data, self.port = Path(data), port
        command = [*TIDEFEED, "serve", "--data", data, "--port", port, *flags]
        log = self.data.with_suffix(".log")
        super().__init__(command, log, env=environment(settings), cwd=self.data.parent)

    def ready(self):
        url = self.wait_for(lambda: re.search(r"Serving on \S+:(\d+)", self.output), "the URL")
        self.port = int(url[1])
        return self

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def call(self, path, body=None, headers=None):
        """GET, or POST if there is a body. Returns the status and the JSON."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if headers is None:
            headers = bearer(self.key) if self.key else {}
        connection = self.connect()
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def ok(self, path, body=None):
        status, content = self.call(path, body)
        assert status == 200, content
        return content

    def stats(self):
        return self.ok("/v1/stats")

    def text(self, path):
        with closing(self.connect()) as connection:
            connection.request("GET", path, None, bearer(self.key) if self.key else {})
            return connection.getresponse().read().decode()

    def metrics(self):
        """Each series, by its name and labels as Prometheus writes them."""
        lines = self.text("/metrics").splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def items(self, user, **arguments):
        return item_ids(self.ok("/v1/recommend", {"user_id": user, **arguments}))

    def feed(self, headers=None, **query):
        return Feed(self.connect(), query, headers or {})


class Feed(closing):
    """An open `/v1/feed`."""

    def __init__(self, connection, query, headers):
        connection.request("GET", f"/v1/feed?{urlencode(query, doseq=True)}", None, headers)
        self.response = connection.getresponse()
        super().__init__(connection)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.response.close()
        super().__exit__(*error)

    def message(self):
        """Its fields by name; a comment's name is empty. At the end there are none."""
        lines = takewhile(bytes.strip, self.response)
        return dict(line.decode().rstrip("\n").split(": ", 1) for line in lines)

    def items(self):
        while "" in (message := self.message()):
            pass
        return item_ids(json.loads(message["data"]))


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def item_ids(slate):
    return [item["item_id"] for item in slate["items"]]


def click(user, item, **fields):
    return {"user_id": user, "item_id": item, "event_type": "click", **fields}


def two_tastes():
    """Forty users who each click all five teas or all five saws."""
    return [
        click(f"{taste}-fan-{fan}", f"{taste}-{(fan + step) % 5}")
        for fan in range(20)
        for taste in ("tea", "saw")
        for step in range(5)
    ]
