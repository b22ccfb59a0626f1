import os
import shutil

import pytest
from cluster import Broker, Cluster


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := [program for program in ("java", "mvn") if not shutil.which(program)]:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"the Kafka tests need Java 17 and Maven; not found: {', '.join(missing)}")
    with Broker(tmp_path_factory.mktemp("broker"), secure=True) as broker:
        yield broker.start()


@pytest.fixture
def cluster(broker, tmp_path):
    with Cluster(broker, tmp_path) as cluster:
        yield cluster
