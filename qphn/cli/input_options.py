"""Arguments and options of the commands that read a table or a saved model."""

from pathlib import Path
from typing import Annotated

import typer
lazy from torch import nn

lazy from qphn.estimators.base import PHNEstimator
lazy from qphn.storage.models import load

MODEL_FILE_NAME = "model.qphn"

Model = Annotated[
    Path, typer.Argument(help="A saved model, or the directory that fit wrote.", metavar="MODEL")
]
DayFirst = Annotated[
    bool | None,
    typer.Option("--dayfirst/--monthfirst", help="The order in 01/02/2024, if the column fits both."),
]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, if the file fits both.", metavar=".|,")]
DateFormat = Annotated[
    str | None, typer.Option(help="The strptime format of the dates, such as %y-%m-%d.", metavar="FORMAT")
]
Encoding = Annotated[
    str, typer.Option(help="The encoding of a text file, such as cp1252 or utf-16.", metavar="NAME")
]


def load_model(path: Path) -> nn.Module | PHNEstimator:
    """Load a saved model, or the one in a directory that ``qphn fit`` wrote."""
    return load(path / MODEL_FILE_NAME if path.is_dir() else path)


def split_option(text: str | None) -> list[str]:
    """Split a comma-separated option such as ``A,B``."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
