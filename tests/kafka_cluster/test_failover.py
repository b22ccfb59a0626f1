"""Workers and the broker fail, and nothing is lost or doubled."""

import signal

from cluster import wait_for_events
from failures import survive_failures
from processes import click, two_tastes


def test_nothing_is_lost_or_doubled_whatever_fails(cluster):
    outcome = survive_failures(cluster, events_per_second=1000)
    assert outcome.counted == [outcome.sent] * 3
    assert len(set(outcome.digests)) == 1
    assert set(outcome.answers) == set(range(outcome.requests))


def test_a_silent_broker_is_noticed_and_outlasted(cluster):
    (worker,) = cluster.start("a", kafka_stall_seconds=3)
    cluster.produce("events", two_tastes())
    wait_for_events([worker], 200)
    late = click("ann", "tea-0", event_id="late")
    cluster.broker.process.child.send_signal(signal.SIGSTOP)
    try:
        status, refusal = worker.call("/v1/events", late)
        assert (status, "Kafka has not confirmed" in refusal["error"]) == (503, True)
        worker.wait_for(lambda: "stalled" in worker.call("/readyz")[1].get("error", ""))
        assert len(worker.items("ann")) == 10
    finally:
        cluster.broker.process.child.send_signal(signal.SIGCONT)
    worker.wait_for(lambda: worker.call("/readyz")[0] == 200)
    worker.wait_for(lambda: worker.call("/v1/events", late)[0] == 200)
    cluster.produce("events", [click("bob", "saw-0")])
    wait_for_events([worker], 202)
    assert (worker.stats()["events"], worker.stats()["slates"]) == (202, 1)
