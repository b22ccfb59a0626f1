"""Import files into a data folder. Repeating or resuming an import adds nothing twice."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from tidefeed.config import ConfigSource, load_config
from tidefeed.streams.events import Item
from tidefeed.streams.files import EventFiles, FileOptions, Layout, Problems, read_items
from tidefeed.streams.records import Record, pack

if TYPE_CHECKING:
    from tidefeed.recommender import Recommender

ROWS_PER_RECORD = 50_000
ITEMS_PER_RECORD = 5_000
Advance = Callable[[int], None]
# From a label and a total, if that is known, to a function that takes the rows just done.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


class ImportResult(Struct):
    imported: int
    items: int
    duplicates: int  # by `event_id`
    already_imported: int
    before_since: int
    problems: Problems
    files: list[Layout]

    @property
    def good_rows(self) -> int:
        skipped = self.duplicates + self.already_imported + self.before_since
        return self.imported + self.items + skipped


def import_files(
    paths: Sequence[Path],
    folder: Path,
    catalogue: Path | None = None,
    options: FileOptions | None = None,
    config: ConfigSource = None,
    progress: Progress = lambda label, total: nullcontext(lambda rows: None),
) -> ImportResult:
    """Every file is read before the folder is opened, so an unusable one changes nothing."""
    config = load_config(config)
    with ThreadPoolExecutor(1) as background:
        engine_code = background.submit(import_module, "tidefeed.recommender")
        with progress("Reading", None):
            items, problems = read_items(catalogue, options) if catalogue else ([], Problems())
            files = EventFiles(paths, options)
    with files, engine_code.result().Recommender(folder, config) as recommender:
        files.skip_imported(recommender.engine.marks)
        with progress("Learning", len(items) + files.total) as advance:
            _commit_all(recommender, _item_records(items), advance)
            duplicates = _commit_all(recommender, files.records(ROWS_PER_RECORD), advance)
    problems.extend(files.problems)
    return ImportResult(
        imported=files.total - duplicates,
        items=len(items),
        duplicates=duplicates,
        already_imported=files.already_imported,
        before_since=files.before_since,
        problems=problems,
        files=files.layouts,
    )


def _item_records(items: Sequence[Item]) -> Iterator[tuple[Record, int]]:
    """These need no marks: stating an item twice is stating it once."""
    for start in range(0, len(items), ITEMS_PER_RECORD):
        some = items[start : start + ITEMS_PER_RECORD]
        yield pack(some, time.time()), len(some)


def _commit_all(
    recommender: "Recommender", records: Iterator[tuple[Record, int]], advance: Advance
) -> int:
    """Pack each record while the one before it is learned. Returns the number of duplicates."""
    duplicates = 0
    with ThreadPoolExecutor(1) as background:
        upcoming = background.submit(lambda: next(records, None))
        while packed := upcoming.result():
            upcoming = background.submit(lambda: next(records, None))
            record, rows = packed
            duplicates += recommender.commit([record])[0].duplicates
            advance(rows)
    return duplicates
