"""Options and output of the commands that read event files."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from tidefeed.cli.common import notices, printable
from tidefeed.config import Kafka
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.streams.events import Item
    from tidefeed.streams.files import EventFiles, FileOptions, Problems


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Reading files")


ItemsOption = Annotated[
    Path | None, _option("--items", "FILE", "A catalogue. Its extra columns become attributes.")
]
ColumnOption = Annotated[
    list[str] | None,
    _option(
        "--column", "FIELD=NAME", "The column of a field, as in user_id=visitorid. Repeatable."
    ),
]
EventTypeOption = Annotated[
    list[str] | None,
    _option("--event-type", "TYPE", "The type of every row, or a renaming such as 4=purchase."),
]
TimezoneOption = Annotated[
    str, _option("--timezone", "ZONE", "The zone of times that state none, such as Europe/Berlin.")
]
SinceOption = Annotated[str | None, _option("--since", "TIME", "Skip rows before this time.")]
TimeFormatOption = Annotated[
    str | None,
    _option(
        "--time-format", "FORMAT", "day-first, month-first, spreadsheet, epoch, or as in %d%m%Y."
    ),
]
DecimalOption = Annotated[
    str | None, _option("--decimal", "MARK", "The decimal mark, a point or a comma.")
]
NoHeaderOption = Annotated[
    bool, _option("--no-header", "", "The first row is data. Columns are numbered from 1.")
]
EncodingOption = Annotated[str, _option("--encoding", "NAME", "The encoding of text files.")]
MappingOption = Annotated[
    str | None, _option("--mapping", "TOPIC", "Read as that topic of `kafka.sources` is read.")
]


def file_options(
    column: ColumnOption = None,
    event_type: EventTypeOption = None,
    timezone: TimezoneOption = "UTC",
    since: SinceOption = None,
    time_format: TimeFormatOption = None,
    decimal: DecimalOption = None,
    no_header: NoHeaderOption = False,
    encoding: EncodingOption = "utf-8",
) -> "FileOptions":
    from msgspec.structs import replace

    from tidefeed.streams.files import FileOptions

    whole_file = [name for name in event_type or () if "=" not in name]
    if len(whole_file) > 1:
        raise InputError("--event-type takes one type for all rows, and any number of OLD=NEW")
    for pair in column or ():
        if "=" not in pair:
            raise InputError(f"--column takes FIELD=NAME, as in user_id=visitorid, not {pair!r}")
    options = FileOptions(
        columns=dict(pair.split("=", 1) for pair in column or ()),
        event_type=next(iter(whole_file), None),
        event_types=dict(pair.rsplit("=", 1) for pair in event_type or () if "=" in pair),
        timezone=timezone,
        time_format=time_format,
        decimal=cast(Any, decimal),
        header=not no_header,
        encoding=encoding,
    )
    return options if since is None else replace(options, since=instant(since, timezone))


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `file_options`, and their result as its first argument."""
    flags = inspect.signature(file_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    def with_flags(**given: Any) -> None:
        command(file_options(**{name: given.pop(name) for name in flags}), **given)

    # typer reads a command's options from its signature and annotations.
    parameters = [*own, *flags.values()]
    with_flags.__name__, with_flags.__doc__ = command.__name__, command.__doc__
    with_flags.__annotations__ = {one.name: one.annotation for one in parameters}
    cast(Any, with_flags).__signature__ = inspect.Signature(parameters)
    return with_flags


def source_mapping(settings: Kafka, topic: str, flags: "FileOptions") -> "FileOptions":
    """The mapping of a source topic, with the flags that were given laid over it."""
    from msgspec import to_builtins
    from msgspec.structs import replace

    from tidefeed.streams.files.options import source_options

    for source in settings.sources:
        if source.topic == topic:
            return replace(source_options(source), **to_builtins(flags))
    raise InputError(f"--mapping: the setting `kafka.sources` has no topic {topic!r}")


def instant(text: str, timezone: str, flag: str = "--since") -> float:
    from tidefeed.streams.files import FileOptions
    from tidefeed.streams.files.spellings import TimeReader
    from tidefeed.streams.times import to_seconds

    try:
        return to_seconds(TimeReader(FileOptions(timezone=timezone), lambda: [text]).read(text))
    except ValueError:
        raise InputError(
            f"{flag} takes a time such as 2024-01-31T09:30 or an epoch number, not {text!r}"
        ) from None


@contextmanager
def opened_log(
    files: Sequence[Path], items: Path | None, options: "FileOptions"
) -> Iterator[tuple["EventFiles", list["Item"]]]:
    """Yield the events and the catalogue, having reported the bad rows of both."""
    from tidefeed.streams.files import EventFiles, ItemFile, Problems, read_items

    with progress_bar("Reading"):
        catalogue = read_items(items, options) if items else ItemFile([], Problems())
        log = EventFiles(files, options)
    with log:
        catalogue.problems.extend(log.problems)
        print_problems(catalogue.problems)
        yield log, catalogue.items


def print_problems(problems: "Problems") -> None:
    if not problems.count:
        return
    notices.print(f"Left out {problems.count:,} bad row{'s' * (problems.count > 1)}:")
    for problem in problems.first:
        notices.print(f"  {printable(problem)}", soft_wrap=True)
    if more := problems.count - len(problems.first):
        notices.print(f"  and {more:,} more")


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by some rows. With no total, the bar just pulses."""
    if not notices.is_terminal:
        yield lambda rows: None
        return
    from rich.progress import Progress

    with Progress(console=notices, transient=True) as progress:
        task = progress.add_task(label, total=total)
        yield lambda rows: progress.advance(task, rows)
