"""From configs to the systems of a replay, with as few engines as they allow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import json
from msgspec.structs import asdict, replace

from tidefeed.config import Config, Placement
from tidefeed.config.placements import ONLINE_SOURCES
from tidefeed.engine import Engine
from tidefeed.errors import InputError
from tidefeed.replay.plan import Plan, require_fair
from tidefeed.replay.retraining import Retrainer
from tidefeed.replay.systems import EngineSystem, Guest, System, Trending
from tidefeed.serving.placements import check_placements

TRENDING = "trending"
MOST_CONFIGS = 32
_LEAVE_THE_STATE_ALONE = {
    *("explore", "diversity", "placements", "experiments", "randomise"),
    *("server", "kafka"),
}
_CHECKPOINT_ROWS = 10_000_000  # a replay never recovers, so they serve only to free memory


@contextmanager
def opened(
    configs: Mapping[str, Config], plan: Plan, announce: Callable[[str], object]
) -> Iterator[tuple[dict[str, System], dict[str, Retrainer]]]:
    """The systems by name, and if the plan trains, who does that for each config."""
    _check(configs, plan)
    systems: dict[str, System] = {}
    trainers: dict[str, Retrainer] = {}
    hosts: dict[bytes, tuple[str, EngineSystem]] = {}
    with TemporaryDirectory(prefix="tidefeed-replay-") as folder, ExitStack() as engines:
        for name, config in configs.items():
            policy = config.placement(plan.placement)
            if (key := _state_key(config)) in hosts:
                host_name, host = hosts[key]
                systems[name] = Guest(host, policy)
                if trainers:
                    trainers[name] = trainers[host_name]
                continue
            seldom = replace(config.storage, checkpoint_rows=_CHECKPOINT_ROWS)
            engine = Engine(Path(folder, str(len(hosts)), "state"), replace(config, storage=seldom))
            host = EngineSystem(engines.enter_context(closing(engine)), plan.placement, policy)
            hosts[key], systems[name] = (name, host), host
            if plan.train != "never":
                scheduled = plan.train == "scheduled"
                trainers[name] = Retrainer(host, config.training, scheduled, announce)
        name, first = next(iter(hosts.values()))
        first.engine.warm()  # or the first probe's latency would hold the compiler's time
        for source, policy in _ablations(configs[name], plan).items():
            systems[f"without {source}"] = Guest(first, policy)
        yield systems | {TRENDING: Trending(first.engine.seen, configs[name])}, trainers


def _check(configs: Mapping[str, Config], plan: Plan) -> None:
    if not 1 <= len(configs) <= MOST_CONFIGS:
        raise InputError(f"a replay takes from 1 to {MOST_CONFIGS} configs")
    for name, config in configs.items():
        check_placements(config)
        if name == TRENDING or name.startswith("without "):
            raise InputError(f"a config cannot be named {name!r}, like one of replay's own systems")
    require_fair(configs.values(), plan.placement, trains=plan.train != "never")


def _state_key(config: Config) -> bytes:
    """Equal for configs that learn the same state from the same log."""
    sections = asdict(config).items()
    shaping = {name: section for name, section in sections if name not in _LEAVE_THE_STATE_ALONE}
    return json.encode(shaping, order="deterministic")


def _ablations(config: Config, plan: Plan) -> dict[str, Placement]:
    if not plan.ablate:
        return {}
    whole = config.placement(plan.placement)
    trained = () if plan.train == "never" else config.models
    sources = [source for source in (*ONLINE_SOURCES, *trained) if whole.uses(source)]
    return {
        source: replace(whole, sources=tuple(other for other in sources if other != source))
        for source in sources
    }
