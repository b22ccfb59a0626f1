"""Topics that others own, and the commands that send, tail and replay."""

import json
import random

from cluster import as_bytes, wait_for_events
from processes import PATIENCE, TIDEFEED, Process, click, environment, tidefeed

NOON_MS = 1_700_000_000_000
SOURCES = """
[[kafka.sources]]
topic = "{prefix}-clicks"
columns = {{ user_id = "actor.id", item_id = "products.0.sku", event_type = "name" }}
where = {{ "site.country" = ["DE", "AT"] }}
event_types = {{ "Product Added" = "cart" }}

[[kafka.sources]]
topic = "{prefix}-orders"
start = "latest"
constants = {{ event_type = "purchase" }}

[[kafka.sources]]
topic = "{prefix}-catalogue"
columns = {{ item_id = "sku", available = "stock.any" }}
constants = {{ kind = "item" }}
"""


def tracked(user, item, name, country="DE"):
    nested = {"actor": {"id": user}, "products": [{"sku": item}], "site": {"country": country}}
    return nested | {"name": name}


def test_existing_topics_are_previewed_and_read_through_a_mapping(cluster):
    broker, config = cluster.broker, cluster.folder / "tidefeed.toml"
    config.write_text(SOURCES.format(prefix=cluster.prefix))
    clicks, orders, catalogue = (f"{cluster.prefix}-{n}" for n in ("clicks", "orders", "catalogue"))
    missing = cluster.run("serve", "--config", config, "--data", cluster.folder / "a", "--port", 0)
    assert "does not exist" in missing.stderr
    for topic in (clicks, orders, catalogue):
        broker.create(topic, 2)
    records = [
        tracked(7, "tea", "Product Added"),
        tracked("bob", "saw", "view", "AT"),
        tracked("cy", "axe", "view", "FR"),
        tracked("di", "tea", "view") | {"products": []},
    ]
    broker.produce(clicks, records, partition=1)
    broker.produce(orders, [{"customerId": "old", "productId": "tea"}])
    broker.produce(catalogue, [{"sku": "saw", "stock": {"any": False}}])

    preview = cluster.run("serve", "--config", config, "--dry-run").stdout
    assert [line[7:] for line in preview.splitlines() if line.startswith("    ->")] == [
        '{"kind":"interaction","user_id":"7","item_id":"tea","event_type":"cart"}',
        '{"kind":"interaction","user_id":"bob","item_id":"saw","event_type":"view"}',
        "filtered out",
        "dead letter: `item_id` is missing",
        '{"kind":"interaction","user_id":"old","item_id":"tea","event_type":"purchase"}',
        '{"kind":"item","item_id":"saw","available":false}',
    ]
    assert cluster.topic("log") not in broker.topics()

    worker = cluster.launch("a", "--config", config).ready()
    assert worker.stop() == 0
    broker.produce(orders, [{"customerId": "while-down", "productId": "tea"}])
    worker = cluster.launch("a", "--config", config).ready()
    wait_for_events([worker], 3)
    worker.wait_for(lambda: worker.items("new", record=False) == ["tea"])
    assert worker.stats()["event_types"] == {"cart": 1, "purchase": 1, "view": 1}
    (letter,) = cluster.reader("dead-letters").take(1)
    assert (letter["topic"], letter["partition"], letter["offset"]) == (clicks, 1, 3)
    assert broker.reader(clicks).to_the_end() == records

    dump, data = cluster.folder / "clicks.jsonl", cluster.folder / "imported"
    dump.write_text("\n".join(map(json.dumps, records)))
    tidefeed("import", dump, "--data", data, "--config", config, "--mapping", clicks)
    stats = json.loads(tidefeed("stats", "--data", data, "--json").stdout)
    assert stats["event_types"] == {"cart": 1, "view": 1}


def test_send_produces_a_file_in_time_order_and_tail_shows_it(cluster):
    events, items = cluster.folder / "events.csv", cluster.folder / "items.csv"
    events.write_text(
        "visitor,sku,time\n007,b,1700000002\n007,a,1700000001\n7,,1\n7,c,1700000003\n"
    )
    items.write_text("sku,title\na,Green tea\n")
    result = cluster.run("send", events, "--items", items, "--event-type", "click", "--speed", 100)
    assert result.stdout == "Sent 4 events.\n"
    assert "events.csv:4" in result.stderr
    assert {"kind": "item", "item_id": "a", "title": "Green tea"} in cluster.reader("events").take(
        4
    )

    shown = cluster.run("tail", "events", "--from-start", "--user", "007", "--count", 2).stdout
    assert [json.loads(line) for line in shown.splitlines()] == [
        click("007", item, kind="interaction", timestamp=time)
        for item, time in (("a", 1_700_000_001), ("b", 1_700_000_002))
    ]

    command = [*TIDEFEED, "tail", "events", "--kafka", cluster.address, "--count", 1]
    with Process(command, cluster.folder / "tail.log", env=environment(cluster.settings)) as tail:
        tail.wait_for(lambda: "Reading" in tail.output)
        cluster.produce("events", [b'{\n"new": 1}'])
        assert tail.child.wait(PATIENCE) == 0
        assert tail.output.splitlines()[1:] == ['{ "new": 1}']
    assert "does not exist" in cluster.run("tail", "no-such-topic").stderr


def test_replay_of_a_time_range_equals_that_of_a_file_and_joins_no_group(cluster):
    draw, topic = random.Random(3).randrange, cluster.topic("events")
    events = [click(f"u{draw(30)}", f"i{draw(40)}") for _ in range(600)]
    cluster.broker.create(topic, 3)
    producer = cluster.broker.producer()
    for number, event in enumerate([*events[:300], b"{oops", *events[301:]]):
        time = NOON_MS + 1000 * number
        producer.produce(topic, as_bytes(event), partition=number % 3, timestamp=time)
    producer.flush(PATIENCE)
    stamped = [event | {"timestamp": NOON_MS + 1000 * n} for n, event in enumerate(events)]
    file = cluster.folder / "events.jsonl"
    file.write_text("\n".join(map(json.dumps, stamped[100:300] + stamped[301:500])))

    def groups():
        return {one.group_id for one in cluster.broker.admin.list_consumer_groups().result().valid}

    before, span = groups(), ["--since", NOON_MS + 100_000, "--until", NOON_MS + 500_000]
    result = cluster.run("replay", "--topic", "events", *span, "--json")
    assert groups() <= before
    assert f"{topic}:0:100" in result.stderr
    reports = json.loads(result.stdout), json.loads(tidefeed("replay", file, "--json").stdout)
    assert [report["events"] for report in reports] == [399, 399]
    assert reports[0]["systems"]["tidefeed"]["ndcg"] == reports[1]["systems"]["tidefeed"]["ndcg"]
    assert "no events in that range" in cluster.run("replay", "--until", "2001-01-01").stderr
