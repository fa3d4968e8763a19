"""The ``qphn`` command. Heavy modules are imported lazily, so that ``--help`` loads none of them."""

import sys

import typer

from qphn._utils.garbage_collection import reduce_collections
from qphn.cli.demo import run_demo
from qphn.cli.fit import fit_table
from qphn.cli.jobs import jobs
from qphn.cli.paper import paper
from qphn.cli.predict import write_predictions
from qphn.cli.shots import shots

app = typer.Typer(
    help="Parallel hybrid networks for Qiskit and PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(run_demo)
app.command("fit")(fit_table)
app.command("predict")(write_predictions)
app.command()(paper)
app.command()(shots)
app.add_typer(jobs, name="jobs")


def main() -> None:
    """Run a command, and report an error in the user's input in one line."""
    reduce_collections()
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"qphn: {error}")
