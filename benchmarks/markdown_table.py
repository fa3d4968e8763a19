"""Markdown output for the estimators' benchmarks."""

import numpy as np
import pandas as pd


def format_cell(cell, digits):
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if np.abs(cell) >= 10**digits else f"{cell:.{digits}g}"


def print_table(rows, digits=3):
    """Print ``rows``, a dict of dicts of cells, with ``digits`` significant digits."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    lines = [["", *table.columns], ["---"] * (table.shape[1] + 1)]
    lines += [[name, *(format_cell(cell, digits) for cell in row)] for name, row in table.iterrows()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
