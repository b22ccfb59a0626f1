"""Tidefeed: a streaming recommender whose lists reflect the click just made."""

from importlib import import_module
from typing import TYPE_CHECKING

from tidefeed.errors import ConfigError, InputError, StorageError, TidefeedError, TrainingError

if TYPE_CHECKING:
    from tidefeed.client import Client
    from tidefeed.config import Config
    from tidefeed.recommender import Recommender
    from tidefeed.serving.messages import IngestResult, Slate, SlateItem, Verdict
    from tidefeed.training.results import TrainResult

__all__ = [
    "Client",
    "Config",
    "ConfigError",
    "IngestResult",
    "InputError",
    "Recommender",
    "Slate",
    "SlateItem",
    "StorageError",
    "TidefeedError",
    "TrainResult",
    "TrainingError",
    "Verdict",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `tidefeed --help` does not wait for numba, and the training code
    # runs where only its own dependencies are installed.
    if name not in __all__:
        raise AttributeError(f"module 'tidefeed' has no attribute {name!r}")
    module = name.lower() if name in ("Client", "Config", "Recommender") else "serving.messages"
    module = "training.results" if name == "TrainResult" else module
    return getattr(import_module(f"tidefeed.{module}"), name)
