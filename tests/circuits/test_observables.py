import itertools
import tracemalloc

from qiskit.quantum_info import SparsePauliOp, random_pauli_list

from qphn.circuits.observables import PauliSums


def test_group_commuting_terms_partitions_6000_terms_in_linear_memory():
    sums = PauliSums.from_observables([SparsePauliOp(random_pauli_list(8, 6000, seed=0, phase=False))])
    tracemalloc.start()
    groups = sums.group_commuting_terms()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 200 * 6000
    assert sorted(itertools.chain(*groups)) == sums.measured_indices
    for group in groups:
        paulis = {pauli for index in group for pauli in sums.terms[index]}
        assert len(paulis) == len(dict(paulis))


def test_group_commuting_terms_measures_an_ising_model_in_two_bases():
    sums = PauliSums.from_observables([SparsePauliOp(["III", "XII", "ZZI", "IXI", "IZZ", "IIX"])])
    assert sums.group_commuting_terms() == [[2, 4], [1, 3, 5]]
