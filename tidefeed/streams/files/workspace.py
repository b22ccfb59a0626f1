"""A temporary folder with a DuckDB database that spills into it, and copies of the input."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_128

from tidefeed.errors import InputError, StorageError

MEMORY_LIMIT = "512MB"
_CHUNK_BYTES = 1 << 20
_SESSION = "SET TimeZone = 'UTC'; SET enable_progress_bar = false"
Format = Literal["delimited", "json", "parquet"]


class Source(NamedTuple):
    path: Path  # as the user gave it
    copy: Path  # not compressed; text is UTF-8 with \n
    digest: str
    format: Format


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


class Workspace:
    def __init__(self) -> None:
        import duckdb

        self._folder = TemporaryDirectory(prefix="tidefeed-")
        self._files = 0
        self._database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": MEMORY_LIMIT,
                "temp_directory": str(self.new_file()),
                "threads": 1,  # more of them cost twice the CPU, which learning needs
            }
        )
        self.run(_SESSION)

    def close(self) -> None:
        self._database.close()
        self._folder.cleanup()

    def new_file(self) -> Path:
        self._files += 1
        return Path(self._folder.name, str(self._files))

    def run(self, query: str) -> Any:
        return self._database.execute(query)

    def append(self, table: str, columns: Mapping[str, Any]) -> None:
        """Add arrays of one length to a table, which the first call creates."""
        self._database.register("appended", dict(columns))
        self.run(f"CREATE TABLE IF NOT EXISTS {table} AS FROM appended LIMIT 0")
        self.run(f"INSERT INTO {table} FROM appended")

    def rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Stream a result. Other queries may run meanwhile."""
        with self._database.cursor() as cursor:
            cursor.execute(_SESSION)
            cursor.execute(query)
            while chunk := cursor.fetchmany(4096):
                yield from chunk

    @contextmanager
    def reading(self, what: object) -> Iterator[None]:
        """Say which file a library's error is about."""
        import duckdb

        try:
            yield
        except duckdb.OutOfMemoryException as error:
            raise StorageError(
                f"no room to sort {what} in {self._folder.name}; TMPDIR chooses the folder: {error}"
            ) from None
        except (duckdb.Error, OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {what}: {_cause(error)}") from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def fetch(self, path: Path, encoding: str) -> Source:
        """Copy a file, so that what is hashed is what is read, even if it grows or is a pipe.

        DuckDB then never sees the user's file name, in which it would expand `*` and `[`.
        """
        copy, digest = self.new_file(), xxh3_128()
        with path.open("rb") as raw, copy.open("wb") as out:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            is_parquet = stream.peek(4).startswith(b"PAR1")
            chunks = _hashed(stream, digest)
            out.writelines(
                chunks if is_parquet else map(str.encode, _decode(chunks, encoding, path))
            )
        return Source(
            path, copy, digest.hexdigest(), "parquet" if is_parquet else _format(path, copy)
        )


def _cause(error: Exception) -> str:
    """DuckDB goes on to quote the line and to suggest options that a user cannot set."""
    lines = [line for line in str(error).splitlines()[:3] if not line.startswith("Original Line")]
    return getattr(error, "strerror", None) or " ".join(lines)[:300]


def _hashed(stream: io.BufferedIOBase, digest: xxh3_128) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK_BYTES):
        digest.update(chunk)
        yield chunk


def _format(path: Path, copy: Path) -> Format:
    with copy.open("rb") as file:
        start = file.read(_CHUNK_BYTES).lstrip()
    if not start:
        raise InputError(f"{path} is empty")
    if b"\0" in start[:16]:
        raise InputError(
            f"{path} is not CSV, TSV, JSON Lines or Parquet. Save a workbook as CSV, unpack an"
            " archive, or name the encoding, as in --encoding utf-16-le"
        )
    if re.match(rb"\[\s*\{|\{ *\n", start):
        raise InputError(f"{path} is one JSON document: write one object a line")
    is_named_json = path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    return "json" if start.startswith(b"{") or is_named_json else "delimited"


def _decode(chunks: Iterator[bytes], encoding: str, path: Path) -> Iterator[str]:
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(), translate=True)
    line = 1
    try:
        for chunk in chunks:
            yield (text := decoder.decode(chunk))
            line += text.count("\n")
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{path}:{line}: this is not {encoding} text. If it is CSV or JSON Lines in another"
            " encoding, name that, as in --encoding cp1252 or --encoding utf-16"
        ) from None
