import json

from processes import click, two_tastes, wait_for

SETTINGS = """
[experiments.worth.variants]
control = { share = 0.5 }
none = { share = 0.5, holdout = true }
"""


def test_a_cluster_runs_an_experiment_and_its_log_is_read(cluster, tmp_path):
    (config := tmp_path / "settings.toml").write_text(SETTINGS)
    worker = cluster.launch("a", "--config", config).ready()
    worker.ok("/v1/events", two_tastes())
    cluster.produce("requests", [{"user_id": f"v{number}", "k": 2} for number in range(20)])
    slates = cluster.reader("recommendations").take(20)
    wait_for(lambda: worker.stats()["slates"] == 20, "the slates to be logged")
    gone, clicker, *_ = (slate for slate in slates if slate["items"])
    forget = {"kind": "forget", "user_id": gone["user_id"]}
    worker.ok("/v1/events", [forget, click(clicker["user_id"], clicker["items"][1]["item_id"])])

    rows = [json.loads(line) for line in cluster.run("slates").stdout.splitlines()]
    assert {row["user_id"]: row["variants"] for row in rows} == {
        slate["user_id"]: slate["variants"] for slate in slates if slate is not gone
    }
    clicked = [(row["user_id"], row["position"]) for row in rows if row["clicked"]]
    assert clicked == [(clicker["user_id"], 2)]
    (readout,) = worker.ok("/v1/experiments")["experiments"]
    assert sum(arm["units"] for arm in readout["variants"]) == 19
