"""``qphn paper``: the paper's experiments, with their tables, verdicts and figures."""

from pathlib import Path
from typing import Annotated

import typer

from qphn.cli.output import Json, Out, print_json, print_progress, print_table
from qphn.cli.sweep_options import Dask, Jobs, Seeds, prepare_store_directory
lazy from qphn.paper.experiments import EXPERIMENTS, check_experiment, run


def paper(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(
            help="Any of 1d, primacy, 2d, sequential, doubled, high-frequency, extrapolation and schedulers; "
            "by default all.",
            metavar="[EXPERIMENT]...",
        ),
    ] = None,
    seeds: Seeds = 5,
    output: Annotated[
        str,
        typer.Option(help="The MLP's last activation; the paper states a sigmoid.", metavar="tanh|sigmoid"),
    ] = "tanh",
    epochs: Annotated[
        int | None, typer.Option(help="Epochs for every run, instead of the paper's.", metavar="N")
    ] = None,
    jobs: Jobs = None,
    dask: Dask = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Reproduce the paper's experiments, and judge its claims. A stopped run resumes."""
    names, output_directory = list(dict.fromkeys(experiments or EXPERIMENTS)), out or Path("qphn-paper")
    for name in names:
        check_experiment(name, output)
    subdirectories = {name: name if output == "tanh" else f"{name}-{output}" for name in names}
    store = prepare_store_directory(output_directory, subdirectories.values())
    medians, failure_count = {}, 0
    for name in names:
        print_progress(f"Running {name}.")
        report = run(name, output=output, epochs=epochs, seeds=seeds, jobs=jobs, dask=dask, store=store)
        report.save(output_directory / subdirectories[name])
        medians[name] = report.medians
        failure_count += len(report.sweep.failures)
        if not json:
            print_table(report.table, f"{name}: MSE over the seeds")
            for claim, verdict, evidence in report.verdicts.itertuples(index=False):
                print(f"  {verdict:5}  {claim} ({evidence})")
            print()
    if json:
        print_json(medians)
    print_progress(f"Wrote the tables and figures to {output_directory}.")
    if failure_count:
        raise ValueError(
            f"{failure_count} runs failed and are left out: see failures.csv, and run again to retry them"
        )
