"""An HTTP load generator that costs less than the bare handler which it must be able to fill."""

import json
import select
import socket
import time
from collections import deque
from contextlib import ExitStack

BARE_SERVER = """
import sys, uvloop
from aiohttp import web

async def handle(request):
    return web.json_response({"user_id": (await request.json())["user_id"], "items": []})

app = web.Application()
app.router.add_post("/v1/recommend", handle)
loop = uvloop.new_event_loop()
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=loop)
"""


def post(path, content):
    body = json.dumps(content).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Connections(ExitStack):
    def __init__(self, port, count):
        super().__init__()
        self._poll, self._sockets = self.enter_context(select.epoll()), {}
        for _ in range(count):
            one = self.enter_context(socket.create_connection(("127.0.0.1", port)))
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._poll.register(one, select.EPOLLIN)
            self._sockets[one.fileno()] = one
        self.idle, self.busy = list(self._sockets), {}

    def send(self, call, note=None):
        self.busy[number := self.idle.pop()] = note
        self._sockets[number].sendall(call)

    def answered(self, seconds):
        """The notes of the calls whose replies have come, each of which must be a 200."""
        # epoll's own timeout is rounded to milliseconds.
        select.select([self._poll], [], [], max(seconds, 0))
        for number, _ in self._poll.poll(0):
            reply = self._sockets[number].recv(2**16)
            assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}"), reply  # noqa: PT018
            self.idle.append(number)
            yield self.busy.pop(number)


def closed_loop(port, calls, seconds, connections):
    """Each connection sends its next call on a reply. Returns every call's time."""
    times, ends = [], time.perf_counter() + seconds
    with Connections(port, connections) as pool:
        while pool.busy or time.perf_counter() < ends:
            while pool.idle and time.perf_counter() < ends:
                pool.send(next(calls), time.perf_counter())
            times += [time.perf_counter() - sent for sent in pool.answered(1)]
    return times


def on_schedule(port, schedule, midway):
    """Send (second, kind, call) rows when due. A call's time counts from then, even if it waits.

    Returns the times by kind. `midway` is called once, half way through.
    """
    waiting, times = deque(sorted(schedule)), {}
    with Connections(port, 500) as pool:
        began = time.perf_counter()
        while waiting or pool.busy:
            while waiting and pool.idle and waiting[0][0] <= time.perf_counter() - began:
                due, kind, call = waiting.popleft()
                pool.send(call, (kind, began + due))
                if len(waiting) == len(schedule) // 2:
                    midway()
            rest = began + waiting[0][0] - time.perf_counter() if waiting and pool.idle else 1
            for kind, due in pool.answered(rest):
                times.setdefault(kind, []).append(time.perf_counter() - due)
    return times
