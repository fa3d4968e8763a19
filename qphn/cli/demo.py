"""``qphn demo``: ``fit`` on a bundled series, then a PHN trained by gradient and run on each backend."""

lazy import pandas as pd

from qphn.cli.fit import NoteLog, fit_dataset, print_report, select_output_directory, write_results
from qphn.cli.output import Json, Out, Overwrite, print_json, print_progress, print_table
lazy from qphn import data, jobs
lazy from qphn._utils.durations import format_duration
lazy from qphn.estimators.regressor import PHNRegressor
lazy from qphn.studies import demo
lazy from qphn.tables.datasets import load_dataset


def run_demo(out: Out = None, overwrite: Overwrite = False, json: Json = False) -> None:
    """Fit 43 years of CO2 measurements, train a circuit on them, and run it on each backend."""
    print_progress("Weekly CO2 at Mauna Loa, in ppm: C. D. Keeling and T. P. Whorf (2004), CDIAC.")
    output_directory = select_output_directory(out, data.path("co2"), overwrite=overwrite)
    notes = NoteLog()
    dataset = load_dataset(data.path("co2"), "co2", notify=notes.add_note)
    report = fit_dataset(PHNRegressor(), dataset, notes)
    write_results(report, output_directory)
    if not json:
        print_report(report)

    period = float(report.comparison.tested.periods_[0])  # found without the test rows
    print_progress(
        f"Training a re-uploading circuit of {demo.QUBIT_COUNT} qubits and an MLP together by "
        f"gradient descent, with the period of {format_duration(period)}."
    )
    trained = demo.train_reuploading_phn(dataset.X["date"], dataset.y, report.comparison.held_out, period)
    test_mse = demo.compute_backend_errors(trained)
    plan = jobs.plan(trained.model, trained.test_inputs, demo.DEVICE_NAME, demo.SHOTS)
    if json:
        results = {"period": period, "shots": demo.SHOTS, "test_mse": test_mse, "hardware": plan.to_dict()}
        print_json(report.to_dict() | {"reuploading": results})
    else:
        _print_backend_results(test_mse, plan)


def _print_backend_results(test_mse: dict[str, float], plan: jobs.Plan) -> None:
    labels = {
        "simulator": "built-in simulator, exact",
        "aer_statevector": "Aer, statevector",
        "aer_noisy": f"Aer, {demo.SHOTS:,} shots, {demo.DEVICE_NAME}'s noise",
        "runtime_fake_device": f"Runtime, {demo.SHOTS:,} shots, on {demo.DEVICE_NAME}",
    }
    mse = pd.Series(test_mse).rename(labels)
    table = pd.DataFrame({"backend": mse.index, "test MSE": mse, "RMSE": mse**0.5})
    print_table(table, "The trained PHN, on the same test rows")
    print(f"On hardware, these {plan.circuits} circuits would take about {plan.qpu_seconds:.0f} QPU seconds.")
    if plan.spectral is not None:
        print(
            f"Measuring {plan.spectral.circuits} and interpolating the circuit's Fourier series would take "
            f"about {plan.spectral.qpu_seconds:.0f}."
        )
    print("Everything above ran on this machine; nothing was sent to IBM.")
