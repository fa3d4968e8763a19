"""The tables of docs/studies.md: the paper's 1D PHN under shots and noise.

Run ``python benchmarks/studies.py [FIGURE_PATH]``, to draw them too.
"""

import sys

import torch
from matplotlib.figure import Figure
from timing import print_header, print_row

import qphn
from qphn import paper, plots, studies

NOISE = [None, "fake_manila", "readout=0.1"]


def print_table(table):
    print_header(*table.columns)
    for row in table.itertuples(index=False):
        print_row(*row)


def compute_medians(table, column):
    medians = table.pivot_table(column, ["noise", "shots"], "model", aggfunc="median", sort=False)
    return medians.reset_index()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data, model = paper.datasets.one_dimensional(), paper.models.phn()
    qphn.fit(model, data.x, data.y)
    errors = studies.shot_errors(model, data.x, data.y, noise=NOISE, jobs=1)
    trained = studies.noisy_training(paper.models.phn, data.x, data.y, noise=NOISE, seeds=3, jobs=1)
    refitted = studies.recalibration(model, data.x, data.y, noise=NOISE, jobs=1)
    print_table(errors[["noise", "shots", "mse", "mse_error", "predicted_mse", "bias2", "variance"]])
    for table, column in (
        (trained, "mse"),
        (trained, "primacy"),
        (trained, "quantum_share"),
        (refitted, "mse"),
    ):
        print_table(compute_medians(table, column))
    if len(sys.argv) > 1:
        figure = Figure(figsize=(11, 7.5), dpi=85, layout="constrained")
        panels = figure.subplots(2, 2).flat
        plots.shot_errors(errors, panels[0])
        plots.error_bars(studies.error_bars(model, data.x, shots=1000, noise=NOISE[::2]), panels[1], x=data.x)
        plots.adaptation(trained, panels[2]).set_xlabel("MSE after training under the noise")
        plots.adaptation(refitted, panels[3]).set_xlabel("MSE on rows not used to recalibrate")
        figure.savefig(sys.argv[1])
