"""The output options of all commands, and the functions that print results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table

Out = Annotated[Path | None, typer.Option(help="The directory for the results.", metavar="DIR")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


def print_json(result: Mapping[str, object]) -> None:
    """Print the result as one JSON object on standard output."""
    print(json.dumps(result, indent=2, allow_nan=False))


def format_cell(value: object) -> str:
    """Return a float to four significant digits, or to the unit from 10,000 on, and other values as text."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e9 else f"{value:.4g}"


def print_table(table: pd.DataFrame, title: str | None = None) -> None:
    """Print the columns of a table, without its index."""
    rich_table = Table(*map(str, table.columns), title=title, box=box.SIMPLE_HEAD, title_justify="left")
    for row in table.itertuples(index=False):
        rich_table.add_row(*map(format_cell, row))
    Console(markup=False, emoji=False, highlight=False).print(rich_table)


def print_progress(message: str) -> None:
    """Print a progress message on standard error."""
    typer.echo(message, err=True)
