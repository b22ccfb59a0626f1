"""The compose file, with no Docker engine: its syntax, and its services as plain processes."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from cluster import wait_for_events, wait_for_model, wait_until_balanced
from processes import ROOT, TIDEFEED, Process, Server, click, environment, free_ports, two_tastes

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
KEY = {"TIDEFEED_SERVER_ADMIN_KEYS": "only-for-this-test-" * 2}


def test_compose_accepts_the_file():
    commands = (["docker", "compose"], ["docker-compose"])
    for command in (command for command in commands if shutil.which(command[0])):
        if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            subprocess.run(
                [*command, "config", "--quiet"], cwd=ROOT, env=os.environ | KEY, check=True
            )
            return
    (pytest.fail if os.environ.get("CI") else pytest.skip)("Docker Compose is not installed")


def test_ports_stay_on_loopback_and_the_image_is_not_root():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert [port.partition(":")[0] for port in ports] == ["127.0.0.1"] * 3
    assert "\nUSER 10001\n" in (ROOT / "infra/Dockerfile").read_text()


class Service(Server):
    """A service's own command and health check, with the container's places swapped for ours."""

    def __init__(self, cluster, name, port=None):
        self.data, self.port = cluster.folder / name, port
        ours = {"/data": self.data, "0.0.0.0": "127.0.0.1", "8080": port}
        ours["kafka:19092"] = cluster.address
        command = [*TIDEFEED, *(ours.get(word, word) for word in SERVICES[name]["command"])]
        variables = environment(cluster.settings) | SERVICES[name].get("environment", {})
        variables |= {name: key for name, key in KEY.items() if name in variables}
        self.key = variables.get("TIDEFEED_SERVER_ADMIN_KEYS")
        Process.__init__(self, command, f"{self.data}.log", env=variables)
        check = SERVICES[name]["healthcheck"]["test"][2:]
        check = [word.replace("8080", str(port)).replace("/data", str(self.data)) for word in check]
        self._check = [sys.executable, *check]

    def is_healthy(self):
        return subprocess.run(self._check, capture_output=True).returncode == 0


def test_the_services_form_a_cluster_that_trains_and_outlives_its_trainer(cluster):
    cluster.settings |= {"training_automatic": True, "training_least_events": 200}
    cluster.settings["training_steps"] = 10
    trainer = cluster.enter_context(Service(cluster, "trainer"))
    ports = zip(("worker-1", "worker-2"), free_ports(2), strict=True)
    workers = [cluster.enter_context(Service(cluster, name, port)) for name, port in ports]
    for service in (*workers, trainer):
        service.wait_for(service.is_healthy)
    wait_until_balanced(workers)
    cluster.produce("events", two_tastes())
    version = wait_for_model(workers)
    trainer.wait_for(lambda: f"Trained sasrec {version}" in trainer.output)
    assert not any("training sasrec" in worker.output for worker in workers)
    assert sum(len(worker.stats()["kafka"]["partitions"]) for worker in workers) == 16

    trainer.stop(signal.SIGKILL)
    cluster.produce("events", [click("ann", "tea-0")])
    wait_for_events(workers, 201)
    assert [item[:3] for item in workers[0].items("ann", k=2)] == ["tea", "tea"]
    assert wait_for_model(workers) == version
    assert len(set(cluster.final_digests(workers))) == 1
    assert not workers[0].is_healthy()
