import pytest
from hypothesis import HealthCheck, settings

import tidefeed

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rec(tmp_path):
    with tidefeed.Recommender(tmp_path / "data") as recommender:
        yield recommender


@pytest.fixture
def in_process(monkeypatch):
    """Runs the trainer's job here, where it can be tampered with and torch is loaded once."""
    from refreshes import launch_here

    monkeypatch.setattr("tidefeed.training.refresh.Refresh._launch", launch_here)


@pytest.fixture
def make(tmp_path):
    """Opens further recommenders, each in a folder of its own, with settings by section."""
    opened = []

    def make(**config):
        opened.append(tidefeed.Recommender(tmp_path / f"other-{len(opened)}", config))
        return opened[-1]

    yield make
    for recommender in opened:
        recommender.close()
