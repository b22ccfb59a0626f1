"""Events and catalogues from CSV, TSV, JSON Lines and Parquet files."""

from tidefeed.streams.files.event_files import EventFiles, Layout
from tidefeed.streams.files.items import ItemFile, read_items
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.problems import Problem, Problems

__all__ = ["EventFiles", "FileOptions", "ItemFile", "Layout", "Problem", "Problems", "read_items"]
