"""Trained models in a cluster: who trains them, and how their files reach every worker."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cluster import wait_for_events, wait_for_model
from processes import tidefeed, two_tastes
from refreshes import version_of
from scenes import tastes

from tidefeed import Recommender


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # more only stall on a busy machine


@contextmanager
def asking(workers):
    """Ask for lists throughout the block, and fail if any is refused or short."""
    done = threading.Event()

    def ask():
        while not done.wait(0.05):
            assert [len(worker.items("u1")) for worker in workers] == [10] * len(workers)

    with ThreadPoolExecutor(1) as background:
        asked = background.submit(ask)
        try:
            yield
        finally:
            done.set()
        asked.result()


def test_workers_swap_and_roll_back_with_no_failed_request_and_a_new_one_has_the_model(cluster):
    cluster.settings |= {"training_automatic": True, "training_steps": 2}
    cluster.settings["training_models"] = "sasrec,item-knn"
    workers = cluster.start("a", "b")
    workers[0].ok("/v1/events", tastes(users=100))
    wait_for_events(workers, 500)
    with asking(workers):
        workers[1].ok("/v1/events", tastes(seed=1))
        first = wait_for_model(workers)
        assert sum("training sasrec" in worker.output for worker in workers) == 1

        trained = cluster.run("train", "--data", cluster.folder / "t", "--json", training_steps=60)
        second = json.loads(trained.stdout)["models"]["sasrec"]["version"]
        assert wait_for_model(workers, first) == second

        workers.append(late := cluster.launch("late").ready())
        assert version_of(late) == second
        assert tidefeed("models", "--data", late.data, "--rollback", "sasrec").returncode == 0
        assert wait_for_model(workers) == first
        assert len({version_of(worker, "item-knn") for worker in workers} - {None}) == 1
    workers[0].ok("/v1/events", tastes(seed=2))
    assert len(set(cluster.final_digests(workers))) == 1
    assert not any("ERROR tidefeed" in worker.output for worker in workers[:2])


def test_a_seeds_model_reaches_others_and_a_lost_file_stops_no_worker(cluster):
    cluster.settings["training_models"] = "sasrec"
    shared = cluster.settings["kafka_snapshot_folder"] = cluster.folder / "shared"
    with Recommender(
        cluster.folder / "a", {"training": {"steps": 10, "models": ["sasrec"]}}
    ) as alone:
        alone.ingest(two_tastes())
        version = alone.train().models["sasrec"].version
    a = cluster.launch("a").ready()
    b = cluster.launch("b").ready()
    assert version_of(b) == version
    b.ok("/v1/events", tastes())
    assert len(set(cluster.final_digests([a, b]))) == 1

    shutil.rmtree(b.data / "models")
    (file,) = shared.rglob("*.safetensors")
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    b = cluster.launch("b").ready()
    assert (version_of(b), len(b.items("u1"))) == (None, 10)
    assert "the shared copy does not match its checksum" in b.output
    file.write_bytes(whole)
    assert wait_for_model([b]) == version


def test_following_needs_a_cluster(tmp_path):
    assert "--follow needs --kafka" in tidefeed("train", "--data", tmp_path, "--follow").stderr
