"""The options and the store directory of the commands that run sweeps."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from qphn.cli.output import print_progress

STORE_DIRECTORY_NAME = "store"

Seeds = Annotated[int, typer.Option(help="How many seeds to train with.", metavar="N")]
Jobs = Annotated[int | None, typer.Option(help="Local processes; by default one for each core.", metavar="N")]
Dask = Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.", metavar="ADDRESS")]


def prepare_store_directory(output_directory: Path, result_names: Iterable[str]) -> Path:
    """Return the directory for stored runs. Raise if a result exists that no sweep wrote."""
    if output_directory.is_file():
        raise NotADirectoryError(f"{output_directory} is a file; --out takes a directory")
    if existing_names := [name for name in result_names if (output_directory / name).exists()]:
        if not any((output_directory / STORE_DIRECTORY_NAME).glob("*.run")):
            raise FileExistsError(
                f"{output_directory / existing_names[0]} is not from a sweep; choose another --out"
            )
        print_progress(f"Replacing the earlier results in {output_directory}; the stored runs are kept.")
    return output_directory / STORE_DIRECTORY_NAME
