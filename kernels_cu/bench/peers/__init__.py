"""The libraries that we are timed against. A *route* is one way for a peer to run a case."""

from kernels_cu.bench.peers.pytorch import Torch

__all__ = ["Torch"]
