"""The stage scheduler, against blocks that are applied one by one to the whole statevector."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from qphn.simulation.planning.stages import enumerate_span, schedule_stages


def make_block_masks(num_qubits, block_count, rng):
    """Return the masks of blocks on random qubits, with a random CX after each."""
    x_masks, z_masks, masks = [1 << q for q in range(num_qubits)], [1 << q for q in range(num_qubits)], []
    for _ in range(block_count):
        qubit, control, target = rng.integers(num_qubits), *rng.permutation(num_qubits)[:2]
        masks.append((x_masks[qubit], z_masks[qubit]))
        x_masks[control] ^= x_masks[target]
        z_masks[target] ^= z_masks[control]
    return masks


def apply_matrix(amplitudes, matrix, x_mask, z_mask, parity_offset=0):
    indices = np.arange(len(amplitudes))
    values = (np.bitwise_count(indices & z_mask) + parity_offset) & 1
    return matrix[values, values] * amplitudes + matrix[values, 1 - values] * amplitudes[indices ^ x_mask]


@settings(max_examples=60)
@given(
    num_qubits=st.integers(2, 8),
    tile_bits=st.integers(3, 6),
    contiguous_bits=st.integers(0, 2),
    initial_bits=st.integers(0, 2),
    splits_on_growth=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_schedule_stages_preserves_final_state(
    num_qubits, tile_bits, contiguous_bits, initial_bits, splits_on_growth, seed
):
    rng = np.random.default_rng(seed)
    masks = make_block_masks(num_qubits, 30, rng)
    matrices = unitary_group.rvs(2, len(masks), rng)
    expected = np.zeros(1 << num_qubits, complex)
    expected[: 1 << initial_bits] = rng.normal(size=1 << initial_bits)
    actual = expected.copy()
    for matrix, block_masks in zip(matrices, masks, strict=True):
        expected = apply_matrix(expected, matrix, *block_masks)

    options = {"tile_bits": tile_bits, "contiguous_bits": contiguous_bits, "initial_bits": initial_bits}
    for stage in schedule_stages(masks, num_qubits, **options, splits_on_growth=splits_on_growth):
        assert len(stage.tile_basis) == min(tile_bits, num_qubits)
        assert stage.tile_basis[:contiguous_bits] == [1, 2][:contiguous_bits]
        for start in enumerate_span(stage.coset_basis).tolist():
            indices = start ^ enumerate_span(stage.tile_basis)
            for k, *local in zip(stage.block_indices, stage.local_x_masks, stage.local_z_masks, strict=True):
                parity = (start & masks[k][1]).bit_count()
                actual[indices] = apply_matrix(actual[indices], matrices[k], *local, parity)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_schedule_stages_reorders_commuting_blocks():
    masks = [(1 << qubit, 1 << qubit) for _ in range(3) for qubit in range(6)]
    stages = schedule_stages(masks, 6, tile_bits=3, contiguous_bits=0)
    assert [sorted({k % 6 for k in stage.block_indices}) for stage in stages] == [[0, 1, 2], [3, 4, 5]]
    assert [stage.coset_basis for stage in stages] == [[], [1, 2, 4]]


def test_schedule_stages_rejects_tile_without_free_bits():
    with pytest.raises(ValueError, match=r"contiguous_bits must be in \[0, tile_bits=3\), got 3"):
        schedule_stages([(8, 8)], 4, tile_bits=3, contiguous_bits=3)


def test_planning_imports_neither_numba_nor_triton():
    modules = ", ".join(f"qphn.simulation.planning.{m}" for m in ("selection", "stages", "pauli_transfer"))
    script = f"import sys, {modules}; print({{'numba', 'triton'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
