"""How reading a table scales with its cells, and the peak memory of ``qphn fit`` on a million rows.

python benchmarks/table_size.py [time] [memory]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from qphn.tables.reader import read_table


def time_reader(directory):
    print("| rows | columns | seconds | µs per cell |\n| --- | --- | --- | --- |")
    for shape in [(2000, 25), (2000, 100), (2000, 400), (32_000, 25)]:
        table = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, shape)).add_prefix("x")
        table.to_csv(directory / "wide.csv", index=False, float_format="%.3f")
        start = time.process_time()
        read_table(directory / "wide.csv")
        seconds = time.process_time() - start
        print(f"| {shape[0]:,} | {shape[1]} | {seconds:.2f} | {1e6 * seconds / table.size:.1f} |")


def measure_memory(directory, row_count=1_000_000):
    generator, steps = np.random.default_rng(0), np.arange(row_count)
    temperature, noise = generator.normal(15, 5, row_count), generator.normal(size=row_count)
    cycles = 10 * np.sin(2 * np.pi * steps / 288) + 4 * np.sin(2 * np.pi * steps / 2016)
    columns = {
        "date": pd.date_range("2015-01-01", periods=row_count, freq="5min"),
        "temperature": temperature,
        "y": 50 + cycles + steps / 1e5 + temperature / 2 + noise,
    }
    pd.DataFrame(columns).to_csv(directory / "long.csv", index=False, float_format="%.2f")
    command = [sys.executable, "-c", "from qphn.cli import main; main()", "fit", "long.csv", "--target", "y"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"qphn fit on {row_count:,} rows: a peak of {peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    measurements = {"time": time_reader, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=measurements)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in parser.parse_args().names or measurements:
            measurements[name](Path(temporary_directory))
