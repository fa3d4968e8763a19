"""Gate folding, which amplifies the noise of two-qubit gates."""

from collections.abc import Iterable

from qphn.circuits.gates import Gate

# The gates that IBM Runtime folds. Each is its own inverse.
FOLDABLE_GATE_NAMES = frozenset({"cx", "cy", "cz", "ecr", "swap"})


def fold_gates(gates: Iterable[Gate], noise_factor: int) -> list[Gate]:
    """Replace each foldable gate G by G (G† G)ᵏ, where the odd ``noise_factor`` is 2k + 1."""
    return [g for g in gates for _ in range(noise_factor if g.operation.name in FOLDABLE_GATE_NAMES else 1)]
