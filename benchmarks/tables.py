"""Races optserve against pandas and glum from a file to a Poisson model of freMTPL2freq.

    python -m benchmarks.tables FOLDER

Both fit the claim counts with their exposure, five numeric columns and four categoricals. optserve has its
defaults. The peer has its best: the quicker of pandas' two parsers, told the columns and their types, and the
loosest tolerance at which glum's coefficients are within 1e-4 of its own most accurate ones.
"""

import argparse
import gzip
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

import optserve
from benchmarks import datasets
from benchmarks.parse import best_time

NUMBERS = ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]
TEXTS = ["Area", "VehBrand", "VehGas", "Region"]
ACCURACY = 1e-4

Coefficients = dict[str, float]


def read(path: Path, engine: Any) -> pd.DataFrame:
    used = ["ClaimNb", "Exposure", *NUMBERS, *TEXTS]
    return pd.read_csv(path, engine=engine, usecols=used, dtype=dict.fromkeys(TEXTS, "category"))


def glum(frame: pd.DataFrame, l2: float, tolerance: float) -> Coefficients:
    model = GeneralizedLinearRegressor(
        family="poisson",
        alpha=l2,
        l1_ratio=0,
        drop_first=not l2,
        gradient_tol=tolerance,
        categorical_format="{name}={category}",
    )
    model.fit(frame[NUMBERS + TEXTS], frame["ClaimNb"], offset=np.log(frame["Exposure"].to_numpy()))
    return dict(zip(["(intercept)", *model.feature_names_], [model.intercept_, *model.coef_], strict=True))


def ours(path: Path, l2: float) -> Coefficients:
    table = optserve.fit(path, target="ClaimNb", exposure="Exposure", loss="poisson", l2=l2).table()
    return dict(zip(table["feature"], table["coefficient"], strict=True))


def distance(one: Coefficients, other: Coefficients) -> float:
    assert one.keys() == other.keys()
    return max(abs(one[name] - other[name]) for name in one)


def race(paths: list[Path], l2: float, repeats: int) -> None:
    frame = read(paths[0], "pyarrow")
    exact = glum(frame, l2, 1e-10)
    tolerances = (10.0**-k for k in range(1, 11))
    tolerance = next(each for each in tolerances if distance(glum(frame, l2, each), exact) <= ACCURACY)
    fitting = best_time(partial(glum, frame, l2, tolerance), repeats)[0]
    for path in paths:
        reading = min(best_time(partial(read, path, engine), repeats)[0] for engine in ("pyarrow", "c"))
        ours(path, l2)  # Compiles.
        seconds, found = best_time(partial(ours, path, l2), repeats)
        print(
            f"{path.name:20} l2 = {l2:<6g} pandas {reading:.2f} s + glum {fitting:.2f} s (at {tolerance:g}); "
            f"optserve {seconds:.2f} s, {(reading + fitting) / seconds:.1f}x; "
            f"coefficients within {distance(found, exact):.0e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds freMTPL2freq.csv.gz")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--l2", type=float, nargs="+", default=[0.0, 1e-4])
    arguments = parser.parse_args()
    packed = datasets.find("freMTPL2freq", arguments.folder)
    with TemporaryDirectory() as folder:
        plain = Path(folder, packed.stem)
        plain.write_bytes(gzip.decompress(packed.read_bytes()))
        for l2 in arguments.l2:
            race([packed, plain], l2, arguments.repeats)


if __name__ == "__main__":
    main()
