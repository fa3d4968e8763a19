import numpy as np
import pandas as pd
import pytest

from qphn.paper.claims import LowerErrorClaim, judge_primacy_claim


@pytest.mark.parametrize(
    ("errors", "other_errors", "verdict"),
    [
        ([1, 2, 3], [4, 5, 6], "holds"),
        ([4, 5, 6], [1, 2, 3], "fails"),
        ([0.91] * 3, [1.0] * 3, "tie"),
        ([0.89] * 3, [1.0] * 3, "holds"),
        ([2, 2, 9], [1, 3, 3], "tie"),  # a lower median, but lower in only 4 of 9 pairs
        ([1], [], "no runs"),
    ],
)
def test_lower_error_claim_needs_margin_and_most_pairs(errors, other_errors, verdict):
    table = pd.DataFrame(
        {"model": ["a"] * len(errors) + ["b"] * len(other_errors), "train_mse": errors + other_errors}
    )
    assert LowerErrorClaim("a", "b")(table).verdict == verdict


@pytest.mark.parametrize(
    ("best", "verdict"), [([0.1, 1, 5], "holds"), ([0.5, 0.09, 1.01], "fails"), ([0.5, 0.5, 2, 2], "tie")]
)
def test_judge_primacy_claim_uses_best_tenth_of_each_seed(best, verdict):
    seeds = [
        pd.DataFrame({"seed": seed, "mse": 100 * seed + np.arange(10), "primacy": [r] + [0.5] * 9})
        for seed, r in enumerate(best)
    ]
    assert judge_primacy_claim(pd.concat(seeds, ignore_index=True)).verdict == verdict
