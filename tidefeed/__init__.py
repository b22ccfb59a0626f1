"""Tidefeed: a streaming recommender whose lists reflect the click just made."""

from tidefeed.config import Config
from tidefeed.errors import ConfigError, InputError, StorageError, TidefeedError

__all__ = ["Config", "ConfigError", "InputError", "StorageError", "TidefeedError"]
