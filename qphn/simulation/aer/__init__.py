"""The engines that run on Qiskit Aer."""
