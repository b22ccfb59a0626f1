"""The compose file, with no Docker engine: its syntax, and its workers as plain processes."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml
from cluster import wait_for_events, wait_until_balanced
from processes import ROOT, TIDEFEED, Process, Server, environment, free_ports, two_tastes

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_compose_accepts_the_file():
    commands = (["docker", "compose"], ["docker-compose"])
    for command in (command for command in commands if shutil.which(command[0])):
        if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            subprocess.run([*command, "config", "--quiet"], cwd=ROOT, check=True)
            return
    (pytest.fail if os.environ.get("CI") else pytest.skip)("Docker Compose is not installed")


def test_ports_stay_on_loopback_and_the_image_is_not_root():
    assert all(port.startswith("127.0.0.1:") for one in SERVICES.values() for port in one["ports"])
    assert "\nUSER 10001\n" in (ROOT / "infra/Dockerfile").read_text()


class Service(Server):
    """A service's own command and health check, with the container's places swapped for ours."""

    def __init__(self, cluster, name, port):
        self.data, self.port = cluster.folder / name, port
        ours = {"/data": self.data, "0.0.0.0": "127.0.0.1", "8080": port}
        ours["kafka:19092"] = cluster.address
        command = [*TIDEFEED, *(ours.get(word, word) for word in SERVICES[name]["command"])]
        Process.__init__(self, command, f"{self.data}.log", env=environment(cluster.settings))
        check = SERVICES[name]["healthcheck"]["test"][2:]
        self._check = [sys.executable, *(word.replace("8080", str(port)) for word in check)]

    def is_healthy(self):
        return subprocess.run(self._check, capture_output=True).returncode == 0


def test_the_workers_commands_form_a_cluster(cluster):
    ports = zip(("worker-1", "worker-2"), free_ports(2), strict=True)
    workers = [cluster.enter_context(Service(cluster, name, port)) for name, port in ports]
    for worker in workers:
        worker.wait_for(worker.is_healthy)
    wait_until_balanced(workers)
    cluster.produce("events", two_tastes())
    wait_for_events(workers, 200)
    assert len(set(cluster.final_digests(workers))) == 1
    assert not workers[0].is_healthy()
