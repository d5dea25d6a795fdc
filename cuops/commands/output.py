"""Tables, progress and files, the same way for every command."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from cuops import atomic_files

_Item = TypeVar("_Item")


def show(table: Table) -> None:
    # The table is as wide as it needs: a narrow terminal wraps lines, where Rich would cut the figures short.
    Console(width=400, markup=False, highlight=False).print(table)


def tracked(items: Sequence[_Item], verb: str, name_of: Callable[[_Item], object] = str) -> Iterator[_Item]:
    """Yield the items, with a bar on a terminal and a line each in a log."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    # The bar is redrawn between items only, so that no thread runs while something is timed.
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(verb, total=len(items))
        for done, item in enumerate(items):
            bar.update(task, completed=done, description=f"{verb} {name_of(item)}", refresh=True)
            if not console.is_terminal:
                console.print(f"[{done + 1}/{len(items)}] {verb} {name_of(item)}")
            yield item


def write_json(path: Path, document: object) -> None:
    """The write is atomic, so that a kill leaves the figures that were saved before."""
    with atomic_files.replacing(path) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")
