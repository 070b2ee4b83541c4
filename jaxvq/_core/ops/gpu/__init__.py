"""Kernels for NVIDIA GPUs. Each module loads Pallas, so import it only when it is to be used."""
