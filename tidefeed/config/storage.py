"""How much the data folder keeps."""

from tidefeed.config.fields import Count, Positive, Section


class Storage(Section, frozen=True):
    log_gigabytes: Positive = 10.0
    log_days: Positive = 90.0
    erase_seconds: Positive = 60.0
    hot_users: Count = 250_000
    checkpoint_rows: Count = 500_000
