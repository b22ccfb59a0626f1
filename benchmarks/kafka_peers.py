"""The peers of the Kafka benchmark. Each adds one to a counter per event, with a changelog.

usage: kafka_peers.py quix|faust BROKER PREFIX FOLDER
"""

import sys


def quix(broker, prefix, folder):
    from quixstreams import Application

    def count(event, state):
        state.set("events", state.get("events", 0) + 1)

    app = Application(broker, consumer_group=prefix, auto_offset_reset="earliest", state_dir=folder)
    app.dataframe(app.topic(f"{prefix}.events")).update(count, stateful=True)
    app.run()


def faust(broker, prefix, folder):
    import faust

    app = faust.App(
        prefix,
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=folder,
        topic_partitions=8,
        web_enabled=False,
    )
    counts = app.Table("counts", default=int)

    @app.agent(app.topic(f"{prefix}.events", key_serializer="raw"))
    async def count(events):
        async for event in events:
            counts[event["user_id"]] += 1

    app.Worker(loglevel="warn").execute_from_commandline()


if __name__ == "__main__":
    {"quix": quix, "faust": faust}[sys.argv[1]](*sys.argv[2:])
