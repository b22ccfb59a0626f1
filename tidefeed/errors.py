"""Errors that a user can act on. Their messages name the cause."""


class TidefeedError(Exception):
    """The base of every error that Tidefeed raises on purpose."""


class ConfigError(TidefeedError, ValueError):
    """A setting is unknown or out of range."""


class InputError(TidefeedError, ValueError):
    """A request, body or file cannot be understood."""


class StorageError(TidefeedError):
    """The data folder cannot be opened or written."""


class FolderInUse(StorageError):
    """Another process is writing to the data folder."""


class TrainingError(TidefeedError):
    """A run gave no model that could be served."""


class BrokerError(TidefeedError):
    """Kafka cannot be reached, or its topics cannot be used."""
