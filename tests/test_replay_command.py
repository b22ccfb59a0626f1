import json
import re

from processes import tidefeed

from tidefeed.streams.simulator import Shop, ShopSettings


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def test_json_holds_the_figures_of_a_log_with_item_events(tmp_path):
    log = Shop(settings=ShopSettings(items=180)).organic(6000)
    path = write(tmp_path / "shop.jsonl", map(json.dumps, log))
    report = json.loads(tidefeed("replay", path, "--json", "--probes", 300, "-k", 5).stdout)
    engine, trending = report.pop("systems").values()
    assert report == {
        "events": len(log),
        "warm_up_events": int(0.8 * len(log)),
        "items": len(log) - 6000,
        "probes": 300,
        "k": 5,
    }
    assert engine["hit_rate"]["mean"] > engine["ndcg"]["mean"] > engine["mrr"]["mean"]
    assert engine["ndcg"]["mean"] > trending["ndcg"]["mean"] + 2 * engine["ndcg"]["stderr"]


def test_a_tiny_log_gets_a_table_a_caution_and_its_bad_rows(tmp_path):
    rows = ["bob,cap,4", "ann,hat,1", "ann,cap,2", "bob,hat,3", "bob,,5"]
    events = write(tmp_path / "events.csv", ["who,item_id,timestamp", *rows])
    items = write(tmp_path / "items.csv", ["item_id,title", "bag,Bag", "mug,Mug"])
    done = tidefeed("replay", events, "--items", items, "--column", "user_id=who")
    assert "Warmed up on 3 of 4 events, then tested on 1 of the rest." in done.stdout
    assert re.search(r"hit rate@10 +1\.0000 +1\.0000", done.stdout)
    assert re.search(r"coverage +75\.0% \(3 shown\) +25\.0% \(1 shown\)", done.stdout)
    assert "So few tests" in done.stdout
    assert "events.csv:6" in done.stderr


def test_a_log_with_nothing_to_test_on_is_an_error(tmp_path):
    events = write(tmp_path / "events.csv", ["user_id,item_id", "ann,hat", "bob,hat"])
    done = tidefeed("replay", events)
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: nothing to test on: in the last 1 of 2 events" in done.stderr
