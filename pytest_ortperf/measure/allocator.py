"""Environment variables that keep chance, and above all that of glibc's heap, out of a comparison."""

import os

# Left alone, glibc keeps some freed weights in its heap, and which ones depends on as little as the length of the
# model's path: the peak moves by up to a half. With a fixed threshold it returns them all.
STEADY_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(128 * 1024)}
_NO_OPENMP_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}


def environment_for_comparing(spins: bool) -> dict[str, str]:
    # What a small block costs depends on the heap's past, unless the per-thread cache is deep enough. On a graph of
    # tiny nodes that alone shifts a ratio by several percent, the same way in every pair.
    tunables = ["glibc.malloc.tcache_count=1000", os.environ.get("GLIBC_TUNABLES")]
    return {
        **STEADY_MEMORY,
        "GLIBC_TUNABLES": ":".join(filter(None, tunables)),
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "1",  # Sets then iterate alike on both sides.
        **({} if spins else _NO_OPENMP_SPINNING),
    }
