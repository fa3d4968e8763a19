"""Choosing qubits for copies of a circuit that run side by side on one device."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import rustworkx
from qiskit.transpiler import Target

from qphn.circuits.gates import Gate
from qphn.transpilation.scheduling import schedule_gates

MAX_READOUT_ERROR = 0.03
MAX_TWO_QUBIT_ERROR = 0.01
_MAX_CANDIDATES = 2000  # embeddings that are compared for each copy
_MAX_SEARCH_STATES = 1_000_000

type Layout = tuple[int, ...]


def find_connected_qubits(gates: Sequence[Gate], num_qubits: int) -> list[list[int]]:
    """Return the groups of qubits that ``gates`` connect. Barriers connect nothing."""
    graph = rustworkx.PyGraph()
    graph.add_nodes_from(range(num_qubits))
    graph.add_edges_from_no_data(
        [pair for op, qubits in gates if op.name != "barrier" for pair in itertools.pairwise(qubits)]
    )
    return sorted(map(sorted, rustworkx.connected_components(graph)))


class CopySelector:
    """Finds disjoint embeddings of a transpiled circuit, with an unused qubit between any two.

    Args:
        gates: The circuit in the device's gates, on qubits numbered from 0.
        first_layout: The physical qubit of each, in the first copy.
        target: The device.
    """

    def __init__(self, gates: Sequence[Gate], first_layout: Layout, target: Target) -> None:
        self._target, self._first_layout = target, first_layout
        self._counts = Counter((op.name, qubits) for op, qubits in gates if op.name != "barrier")
        self._counts.update(("measure", (qubit,)) for qubit in range(len(first_layout)))
        self._components = sorted(find_connected_qubits(gates, len(first_layout)), key=len, reverse=True)
        self._couplings = [qubits for qubits in target.qargs if qubits and len(qubits) == 2]
        physical_gates = [Gate(op, tuple(first_layout[qubit] for qubit in qubits)) for op, qubits in gates]
        self._duration = schedule_gates(physical_gates, target)[1]

    def select_layouts(self, count: int | None) -> list[Layout]:
        """Return the physical qubits of up to ``count`` copies, best first.

        With ``count=None``, return every copy whose errors are within ``MAX_READOUT_ERROR`` and
        ``MAX_TWO_QUBIT_ERROR``. Otherwise worse qubits follow once those are used up.
        """
        layouts = [self._first_layout]
        for max_errors in [(MAX_READOUT_ERROR, MAX_TWO_QUBIT_ERROR), (0.5, 0.5)][: 1 if count is None else 2]:
            graph = self._build_graph(*max_errors)
            self._remove_neighborhood(graph, [qubit for layout in layouts for qubit in layout])
            while len(layouts) != count and (layout := self._take_copy(graph)):
                layouts.append(layout)
        return layouts

    def _build_graph(self, max_readout_error: float, max_gate_error: float) -> rustworkx.PyDiGraph:
        """Return the qubits and couplings that support each of the circuit's gates within the limits."""

        def is_usable(qubits: Layout) -> bool:
            names = {name for name, gate_qubits in self._counts if len(gate_qubits) == len(qubits)}
            return all(
                self._get_error(name, qubits) <= (max_readout_error if name == "measure" else max_gate_error)
                for name in names
            )

        graph = rustworkx.PyDiGraph()
        graph.add_nodes_from(range(self._target.num_qubits))
        graph.add_edges_from_no_data(list(filter(is_usable, sorted(self._couplings))))
        graph.remove_nodes_from([qubit for qubit in graph.nodes() if not is_usable((qubit,))])
        return graph

    def _take_copy(self, graph: rustworkx.PyDiGraph) -> Layout | None:
        """Remove the best remaining copy and its neighbours from ``graph``, and return its layout."""
        layout: dict[int, int] = {}
        for component in self._components:
            candidates = itertools.islice(self._iterate_embeddings(graph, component), _MAX_CANDIDATES)
            if (best := min(candidates, key=self._estimate_error, default=None)) is None:
                return None
            layout |= best
            graph.remove_nodes_from(list(best.values()))
        self._remove_neighborhood(graph, list(layout.values()))
        return tuple(layout[qubit] for qubit in sorted(layout))

    def _iterate_embeddings(
        self, graph: rustworkx.PyDiGraph, component: list[int]
    ) -> Iterator[dict[int, int]]:
        pattern = rustworkx.PyDiGraph(multigraph=False)
        nodes = dict(zip(component, pattern.add_nodes_from(component), strict=True))
        pairs = [qubits for _, qubits in self._counts if len(qubits) == 2 and qubits[0] in nodes]
        pattern.add_edges_from_no_data([(nodes[control], nodes[target]) for control, target in pairs])
        for mapping in rustworkx.vf2_mapping(
            graph, pattern, subgraph=True, induced=False, id_order=False, call_limit=_MAX_SEARCH_STATES
        ):
            yield {pattern[node]: physical_qubit for physical_qubit, node in mapping.items()}

    def _remove_neighborhood(self, graph: rustworkx.PyDiGraph, qubits: Sequence[int]) -> None:
        used = set(qubits)
        graph.remove_nodes_from(
            sorted(used.union(*(pair for pair in self._couplings if used.intersection(pair))))
        )

    def _estimate_error(self, embedding: dict[int, int]) -> float:
        """Return the sum of the gate errors, readout errors and decoherence of ``embedding``."""
        error = sum(
            count * self._get_error(name, tuple(embedding[qubit] for qubit in qubits))
            for (name, qubits), count in self._counts.items()
            if qubits[0] in embedding
        )
        for qubit in embedding.values():
            if properties := self._target.qubit_properties and self._target.qubit_properties[qubit]:
                error += sum(self._duration / time / 4 for time in (properties.t1, properties.t2) if time)
        return error

    def _get_error(self, name: str, qubits: Layout) -> float:
        """Return an instruction's error rate: 1 where the target lacks it, as on a faulty qubit."""
        if qubits not in (entries := self._target[name]):
            return 1.0
        return (entries[qubits] and entries[qubits].error) or 0.0
