"""Environment variables that keep chance, and above all that of glibc's heap, out of a comparison."""

import os

# Left alone, glibc keeps some freed weights in its heap, and which ones depends on as little as the length of the
# model's path: the peak moves by up to a half. With a fixed threshold it returns them all.
STEADY_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(128 * 1024)}
_NO_OPENMP_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}


def environment_for_comparing(spins: bool, is_code: bool) -> dict[str, str]:
    # What a small block costs depends on the heap's past, unless the per-thread cache is deep enough. On a graph of
    # tiny nodes that alone shifts a ratio by several percent, the same way in every pair.
    # But the cache also holds the slivers around aligned blocks, so that a freed tensor's place is too small for the
    # next. A user's code may make thousands of those, and its heap would grow in every call.
    depth = 0 if is_code else 1000
    tunables = [f"glibc.malloc.tcache_count={depth}", os.environ.get("GLIBC_TUNABLES")]
    return {
        **STEADY_MEMORY,
        "GLIBC_TUNABLES": ":".join(filter(None, tunables)),
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "1",  # Sets then iterate alike on both sides.
        **({} if spins else _NO_OPENMP_SPINNING),
    }
