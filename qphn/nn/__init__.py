"""Torch modules: the quantum layer, the MLP, and the network that mixes them."""
