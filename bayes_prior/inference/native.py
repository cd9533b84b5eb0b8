"""The kernel, optimizer and scheduler as machine code, compiled once and cached on disk."""

import io
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import ZipFile

import numba
import numpy as np

from bayes_prior import caches
from bayes_prior.inference import kernel, optimizer, scheduler
from bayes_prior.inference.opcodes import Opcode
from bayes_prior.progress import show_progress

_compile_lock = threading.Lock()


class NativeFunctions(NamedTuple):
    """`callback` is a C function, and the others are numba's dispatchers."""

    callback: Any
    run_batch: Any
    optimize_instructions: Any
    encode_blocks: Any


def compile_tape(
    instructions: np.ndarray, constants: np.ndarray, results: np.ndarray, *, is_density: bool
) -> np.ndarray:
    """Optimize recorded instructions, and encode them as a tape.

    If `is_density`, the gradient of the one result is appended to the tape's results.
    """
    coordinate_count = int((instructions[:, 0] == Opcode.COORDINATE).sum())
    gradient_size = coordinate_count * is_density
    results = np.append(results, np.zeros(gradient_size)).astype(np.int64)
    # The capacity is a worst case. The operating system allocates only the pages that are written.
    capacity = optimizer.MAX_NODES_PER_INSTRUCTION * len(instructions) + len(constants) + 4
    nodes, values = np.zeros((capacity, 5), np.int32), np.empty(capacity)
    # The hash table has an odd number of slots, then the two counters of `optimizer._Graph`.
    hash_table, is_live = np.zeros(capacity + 3 - capacity % 2, np.int32), np.zeros(capacity, bool)
    get_functions().optimize_instructions(
        (nodes, values, hash_table), instructions, constants, results, is_live, gradient_size
    )
    node_count = hash_table[-1]
    nodes, is_live = nodes[:node_count], is_live[:node_count]
    constant_nodes = np.flatnonzero(is_live & (nodes[:, 0] == Opcode.CONSTANT))
    input_nodes = np.append(np.flatnonzero(nodes[:, 0] == Opcode.COORDINATE), constant_nodes)
    operation_nodes = np.flatnonzero(is_live & (nodes[:, 0] < Opcode.COORDINATE))
    addresses, memory_size, blocks = _schedule_nodes(nodes, input_nodes, operation_nodes, results)
    return kernel.encode_tape(
        coordinate_count,
        values[constant_nodes],
        memory_size,
        addresses[results],
        blocks,
        is_density=is_density,
    )


def _schedule_nodes(
    nodes: np.ndarray, input_nodes: np.ndarray, operation_nodes: np.ndarray, results: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Return each node's address, the memory size, and the blocks that compute the operations."""
    operation_nodes = operation_nodes[np.argsort(nodes[operation_nodes, 4], stable=True)]
    instructions, stages = nodes[operation_nodes, :4], nodes[operation_nodes, 4]
    operands, last_uses = instructions[:, 1:], np.zeros(len(nodes), np.int32)
    np.maximum.at(last_uses, operands.ravel(), stages.repeat(3))
    last_uses[results] = np.iinfo(np.int32).max
    offsets, size = scheduler.allocate_addresses(stages, last_uses[operation_nodes])
    addresses, scratch = np.empty(len(nodes), np.int64), len(input_nodes) + size
    addresses[input_nodes] = np.arange(len(input_nodes))
    addresses[operation_nodes] = len(input_nodes) + offsets

    use_counts = np.bincount(np.append(operands, results), minlength=len(nodes))
    is_multiply_add, addends = instructions[:, 0] == Opcode.MULTIPLY_ADD, operands[:, 2]
    continues_sum = is_multiply_add & np.roll(is_multiply_add, 1) & (use_counts[addends] == 1)
    continues_sum &= addends == np.roll(operation_nodes, 1)
    instructions[:, 1:] = addresses[operands]
    words = np.empty(scheduler.MAX_WORDS_PER_INSTRUCTION * len(instructions), np.uint32)
    word_count = get_functions().encode_blocks(
        np.ascontiguousarray(instructions),
        addresses[operation_nodes],
        continues_sum,
        scratch,
        words,
    )
    return addresses, scratch + scheduler.SCRATCH_SIZE, words[:word_count]


def run_tape(tape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the tape's results at each row of `points`."""
    if points.shape[1:] != (tape[2],):
        raise ValueError(f"points has shape {points.shape}. It must have {tape[2]} columns.")
    results = np.empty((len(points), kernel.count_results(tape)))
    get_functions().run_batch(tape, np.require(points, float, ["C", "W"]), results)
    return results


def get_functions() -> NativeFunctions:
    """Return the compiled functions, which are loaded or compiled on the first call."""
    with _compile_lock:
        future = _start_loading()
    if future.done():
        return future.result()
    with show_progress("Compiling the sampler's kernel (first run only)"):
        return future.result()


@cache
def _start_loading() -> Future[NativeFunctions]:
    """Load in a worker thread: in the main thread, LLVM's callbacks discard KeyboardInterrupt."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(_load_or_compile)
    executor.shutdown(wait=False)
    return future


def _load_or_compile() -> NativeFunctions:
    """Compile with numba's cache, whose files are stored together as one checksummed entry.

    numba does not detect damaged machine code, which would crash the process. numba is given a
    private copy of the files, so other processes cannot change them after they are verified.
    """
    key = ("kernel", caches.hash_sources("inference.native"), __file__)
    if cache_directory := caches.find_cache_directory():
        # A full disk, or a change in numba's configuration interface, only disables the cache.
        with (
            suppress(OSError, AttributeError),
            TemporaryDirectory(dir=cache_directory, ignore_cleanup_errors=True) as directory,
            _redirect_numba_cache(directory),
        ):
            if archive := caches.read_entry(key):
                ZipFile(io.BytesIO(archive)).extractall(directory)
            functions = _compile_functions(use_cache=True)
            if not functions.callback.cache_hits:
                caches.write_entry(key, _archive_directory(Path(directory)))
            return functions
    return _compile_functions(use_cache=False)


def _compile_functions(*, use_cache: bool) -> NativeFunctions:
    options = {"cache": use_cache, "error_model": "numpy"}
    pointer = "CPointer(f8)"
    graph = "Tuple((i4[:, ::1], f8[::1], i4[::1]))"
    callback_signature = f"i8(i8, {pointer}, {pointer}, {pointer}, voidptr)"
    optimizer_signature = f"({graph}, i4[:, ::1], f8[::1], i8[::1], b1[::1], i8)"
    scheduler_signature = "(i4[:, ::1], i8[::1], b1[::1], i8, u4[::1])"
    return NativeFunctions(
        numba.cfunc(callback_signature, **options)(kernel.run_callback),
        numba.njit("(u4[::1], f8[:, ::1], f8[:, ::1])", nogil=True, **options)(kernel.run_batch),
        numba.njit(optimizer_signature, **options)(optimizer.optimize_instructions),
        numba.njit(scheduler_signature, **options)(scheduler.encode_blocks),
    )


@contextmanager
def _redirect_numba_cache(directory: str) -> Iterator[None]:
    numba.config.reload_config()  # A reload inside the block would otherwise reset CACHE_DIR.
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, directory
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous_directory


def _archive_directory(directory: Path) -> bytes:
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        for path in directory.rglob("*"):
            archive.write(path, path.relative_to(directory))
    return stream.getvalue()
