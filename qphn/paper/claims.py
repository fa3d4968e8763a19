"""The paper's claims, and the rules that judge them from the runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

MAX_MEDIAN_RATIO = 0.9


class Verdict(NamedTuple):
    """A claim, its verdict, and the statistics that decide it."""

    claim: str
    verdict: Literal["holds", "tie", "fails", "no runs"]
    evidence: str


@dataclass(frozen=True)
class LowerErrorClaim:
    """The claim that one model has a lower error than another.

    It holds if the winner's median is under 0.9 of the loser's, and the winner is lower in most of the pairs
    of a run of each. It fails if the same is true the other way round. Anything else is a tie.
    """

    winner: str
    loser: str
    metric: str = "train_mse"

    def __call__(self, table: pd.DataFrame) -> Verdict:
        claim = f"{self.winner} beats {self.loser} in {self.metric.replace('_mse', ' MSE')}"
        if not {self.winner, self.loser} <= set(table["model"]):
            return Verdict(claim, "no runs", "every run of one model failed")
        winner_errors, loser_errors = (
            table[table["model"] == name][self.metric].to_numpy() for name in (self.winner, self.loser)
        )
        wins = np.less.outer(winner_errors, loser_errors)
        return Verdict(
            claim,
            "holds"
            if _has_lower_error(winner_errors, loser_errors)
            else "fails"
            if _has_lower_error(loser_errors, winner_errors)
            else "tie",
            f"{np.median(winner_errors):.3g} against {np.median(loser_errors):.3g}; "
            f"lower in {wins.sum()} of {wins.size} pairs",
        )


def judge_primacy_claim(table: pd.DataFrame) -> Verdict:
    """Judge the claim that the best final losses have r from 0.1 to 1.

    The best runs are the best tenth of each seed's. The claim holds if at least two thirds of them end with
    r in that range, and fails if at most a third do. Anything else is a tie.
    """
    losses = table.groupby("seed")["mse"]
    best = losses.rank(method="first") <= np.maximum(losses.transform("size") // 10, 1)
    inside = table["primacy"].between(0.1, 1)
    inside_count, count = inside[best].sum(), best.sum()
    return Verdict(
        "the best final losses have r from 0.1 to 1",
        "holds" if 3 * inside_count >= 2 * count else "fails" if 3 * inside_count <= count else "tie",
        f"so do {inside_count} of the best {count} runs, "
        f"and {inside[~best].sum()} of the other {(~best).sum()}",
    )


def _has_lower_error(errors: np.ndarray, other_errors: np.ndarray) -> bool:
    return bool(
        np.median(errors) < MAX_MEDIAN_RATIO * np.median(other_errors)
        and np.less.outer(errors, other_errors).mean() > 0.5
    )


CLAIMS: dict[str, list[Callable[[pd.DataFrame], Verdict]]] = {
    "1d": [LowerErrorClaim("phn", "quantum"), LowerErrorClaim("phn", "classical")],
    "primacy": [judge_primacy_claim],
    "2d": [
        LowerErrorClaim("phn", baseline, mse)
        for mse in ("train_mse", "test_mse")
        for baseline in ("quantum", "classical")
    ],
    "sequential": [
        LowerErrorClaim("phn", "quantum_then_classical"),
        LowerErrorClaim("phn", "classical_then_quantum"),
    ],
    "doubled": [LowerErrorClaim("phn", "two_circuits"), LowerErrorClaim("phn", "wide_classical")],
    "high-frequency": [
        *(
            LowerErrorClaim(f"phn{x8}", f"{baseline}{x8}")
            for x8 in ("", "_x8")
            for baseline in ("quantum", "classical")
        ),
        LowerErrorClaim("phn_x8", "phn"),
        LowerErrorClaim("quantum_x8", "quantum"),
        LowerErrorClaim("classical", "classical_x8"),
    ],
    "extrapolation": [
        LowerErrorClaim("quantum", "phn", "test_mse"),
        LowerErrorClaim("phn", "classical", "test_mse"),
    ],
    "schedulers": [],  # the paper proposes these runs, and does not make them
}
