"""A trained ranker in a cluster."""

from cluster import wait_for_events
from scenes import START, bargains


def test_every_worker_keeps_the_table_and_serves_the_ranker(cluster):
    cluster.settings |= {"ranker_model": "gbdt"}
    workers, events = cluster.start("a", "b"), bargains(500)
    workers[0].ok("/v1/events", events)
    wait_for_events(workers, sum("kind" not in event for event in events))
    cluster.run("train", "--data", cluster.folder / "trainer", "--model", "gbdt")
    for worker in workers:
        worker.wait_for(lambda worker=worker: "gbdt" in worker.stats()["models"], "the ranker")
        request = {"user_id": "new", "candidates": ["dear", "cheap"], "now": START}
        best = worker.ok("/v1/recommend", request)["items"][0]
        assert (best["item_id"], best["score"] > 0.5) == ("cheap", True)
    workers[0].ok("/v1/events", events[-1])
    assert len(set(cluster.final_digests(workers))) == 1
