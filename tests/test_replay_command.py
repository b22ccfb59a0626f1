import json
import re
from html.parser import HTMLParser

import pytest
from replays import shop_log
from typer.testing import CliRunner

from tidefeed import ConfigError, InputError
from tidefeed.cli import app
from tidefeed.cli.variants import named_configs


def command(*arguments):
    """Runs in this process, so errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The arguments of a replay, and the file of its figures."""
    folder, (events, items) = tmp_path_factory.mktemp("replay"), shop_log()
    log = write(folder / "<b>shop.jsonl", map(json.dumps, items + events))
    arguments = ("replay", log, "--probes", 300, "-k", 5)
    return arguments, write(folder / "saved.json", [command(*arguments, "--json").stdout])


def test_json_holds_the_figures_of_a_log_with_item_events(saved):
    report, (events, items) = json.loads(saved[1].read_text()), shop_log()
    engine, trending = report["systems"].values()
    total = len(events) + len(items)
    counts = [report[key] for key in ("events", "warm_up_events", "items", "probes", "k")]
    assert counts == [total, int(0.8 * total), len(items), 300, 5]
    assert engine["hit_rate"]["mean"] > engine["ndcg"]["mean"] > engine["mrr"]["mean"]
    assert trending["segments"]["new_users"]["changes"]["ndcg"]["high"] < 0
    assert not re.search("visitor-|sku-", saved[1].read_text())


def test_only_a_significant_drop_from_the_baseline_fails(saved, tmp_path):
    arguments, baseline = saved
    same = command(*arguments, "--baseline", baseline)
    assert same.exit_code == 0
    assert "NDCG@5 +0.0000 ±0.0000, no significant change" in same.stderr
    stale = command(*arguments, "--baseline", baseline, "--delay", "1h", "--json")
    assert stale.exit_code == 3
    assert "a significant drop" in stale.stderr
    fresh = command(*arguments, "--baseline", write(tmp_path / "stale.json", [stale.stdout]))
    assert fresh.exit_code == 0
    assert "a significant gain" in fresh.stderr


def test_the_page_stands_alone_and_users_text_stays_text(saved, tmp_path):
    name, page = "<img src=x onerror=alert(1)>", tmp_path / "out.html"
    configs = [write(tmp_path / f"{stem}.toml", []) for stem in (name, f'"{name}')]
    command(*saved[0], "--config", configs[0], "--config", configs[1], "--report", page)
    parser, tags, attributes, texts = HTMLParser(), [], set(), []
    parser.handle_starttag = lambda tag, pairs: (tags.append(tag), attributes.update(dict(pairs)))
    parser.handle_data = texts.append
    parser.feed(page.read_text())
    assert not {"img", "b", "script", "link"} & set(tags)
    assert not {"src", "href", "onerror"} & attributes
    assert {name, f'"{name}', "Replay of <b>shop.jsonl"} <= set(texts)
    assert (tags.count("svg"), tags.count("polyline")) == (6, 4 * 3)


def test_a_try_changes_the_first_config_only_where_it_says(tmp_path):
    lines = ["explore.epsilon = 0.5", "placements.home.explore.policy = 'ucb'"]
    tries = ["explore.share=0.1 diversity.kernel=off", "placements.home.explore.share=0"]
    _, top, nested = named_configs([write(tmp_path / "a.toml", lines)], tries).values()
    assert (top.explore.share, top.explore.epsilon) == (0.1, 0.5)
    assert top.placement("home").diversity.kernel == "off"
    home = nested.placement("home").explore
    assert (home.share, home.policy, nested.explore.share > 0) == (0, "ucb", True)


@pytest.mark.parametrize("models", ["[ials, slim]", '["ials","slim"]'])
def test_a_try_takes_lists_and_keeps_the_neighbours_of_a_deep_key(models, tmp_path):
    path = write(tmp_path / "a.toml", ["training.options.ials = {width = 8, seed = 1}"])
    _, tried = named_configs(
        [path], [f"training.models={models} training.options.ials.seed=2"]
    ).values()
    assert tried.training.models == ("ials", "slim")
    assert tried.training.options == {"ials": {"width": 8, "seed": 2}}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--try", "share=1", "--try takes settings as in"),
        ("--try", "explore.share", "--try takes settings as in"),
        ("--try", "placements.home=1", "--try takes settings as in"),
        ("--try", "explore.shaer=1", "unknown field `shaer`"),
        ("--delay", "soon", "--delay takes a span"),
        ("--report", "no/such/folder.html", "in an existing folder"),
        ("--report", "{log}", "would overwrite"),
        ("--baseline", "{log}", "cannot use .* as a baseline"),
        ("--seed=1", "--baseline={saved}", "measured on other probes"),
    ],
)
def test_mistakes_are_named(saved, option, value, message):
    arguments, baseline = saved
    with pytest.raises((ConfigError, InputError), match=message):
        command(*arguments, option, value.format(log=arguments[1], saved=baseline))


def test_a_tiny_log_gets_a_table_a_caution_and_its_bad_rows(tmp_path):
    rows = ["bob,cap,4", "ann,hat,1", "ann,cap,2", "bob,hat,3", "bob,,5"]
    events = write(tmp_path / "events.csv", ["who,item_id,timestamp", *rows])
    items = write(tmp_path / "items.csv", ["item_id,title", "bag,Bag", "mug,Mug"])
    page = tmp_path / "out.html"
    done = command("replay", events, "--items", items, "--column", "user_id=who", "--report", page)
    assert "Warmed up on 3 of 4 events, then tested on 1 of the rest." in done.stdout
    assert re.search(r"trending +1\.0000 +1\.0000 +1\.0000", done.stdout)
    assert re.search(r"trending +0\.250 +0\.000 +n/a +0\.750", done.stdout)
    assert "So few tests" in done.stdout
    assert "So few tests" in page.read_text()
    assert "events.csv:6" in done.stderr


def test_simulate_prints_paired_changes():
    small = ("simulate", "--hours", 0.1, "--history", 500, "--seeds", 2, "--shop", "items=90")
    printed = command(*small, "--try", "explore.share=1").stdout
    assert re.search(r"regret per page +\d\.\d+ ±\d\.\d+ +\+\d", printed)
    for setting, message in (("itmes=9", "no setting 'itmes'"), ("items=x", "Expected `int`")):
        with pytest.raises(ConfigError, match=message):
            command(*small, "--shop", setting)
