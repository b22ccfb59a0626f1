"""`tidefeed import` of many users and of a tenth as many, then a restart on the larger state."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import typer

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from processes import TIDEFEED, Server, environment

ITEMS = 20_000


def write_events(file, users, visits):
    """Users arrive one after another, and one visit in five is by any earlier user."""
    duckdb.sql("set enable_progress_bar = false")
    duckdb.sql(f"""
        copy (
            select md5(visitor::text)[:16] as user_id, 1500000000 + n // 10 as timestamp,
                (visitor % 50 * 400 + ((hash(n, 2) % 1000) ** 3 / 2e6)::int) % {ITEMS} as item_id
            from (
                select n, if(hash(n) % 5 = 0, hash(n, 1) % (n + 1), n) // {visits} as visitor
                from range({users * visits}) numbers(n)
            )
        ) to '{file}'
    """)


def timed_import(file, data):
    """Seconds, CPU seconds and peak GiB."""
    began, command = time.perf_counter(), [*TIDEFEED, "import", file, "--data", data]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment({}))
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main(users: int = 5_000_000, visits: int = 3):
    with tempfile.TemporaryDirectory() as folder:
        with Server(Path(folder, "compile")) as server:
            server.ready()
        per_event = []
        for size in users // 10, users:
            file, data = Path(folder, f"{size}.parquet"), Path(folder, str(size))
            write_events(file, size, visits)
            seconds, cpu, peak = timed_import(file, data)
            per_event.append(seconds / size / visits * 1e6)
            print(
                f"{size:,} users: {seconds:.1f} s, {cpu:.1f} CPU-s, "
                f"{per_event[-1]:.2f} µs an event, peak {peak:.2f} GiB"
            )
        began = time.perf_counter()
        with Server(data) as server:
            restart = (server.ready(), time.perf_counter() - began)[1]
            print(f"the state holds {server.stats()['users']:,} users")
    print(f"time per event: {per_event[1] / per_event[0]:.2f}× that at a tenth of the size")
    print(f"ready after a restart in {restart:.1f} s, {restart / seconds:.3f} of the import's time")


if __name__ == "__main__":
    typer.run(main)
