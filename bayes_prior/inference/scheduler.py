"""Placement of optimized instructions in memory, and their encoding as the kernel's blocks.

A *stage* is the instructions that apply one step to every element of an array, such as one
operation of the model or one term of its derivative. A stage's results are adjacent in memory, so
the kernel can run most of a large stage in SIMD loops. numba compiles `encode_blocks`.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numba.extending import register_jitable

from bayes_prior.inference.opcodes import BLOCK_HEADER_SIZE, BlockType

MAX_VECTOR_SIZE = 512
"""The maximum length of a vector block, at which its operands fit in a level 1 cache."""
SCRATCH_SIZE = 3 * MAX_VECTOR_SIZE
"""The memory in which the three operands of a vector block are made contiguous."""
MAX_WORDS_PER_INSTRUCTION = BLOCK_HEADER_SIZE + 4
"""The worst case, in which each instruction has its own block."""
_MIN_VECTOR_SIZE = 8
"""The minimum length of a vector block. Fewer instructions run faster in a SEQUENCE block."""
_convert_to_int64: Any = np.int64
"""numba needs the fields of a header to have one type. mypy would not take it for an `int`."""


def allocate_addresses(stages: np.ndarray, last_uses: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each instruction's result address, counted from 0, and the size of that memory.

    `stages` is sorted, and `last_uses` has the last stage that reads each result. A large stage
    reuses the most recently freed memory of its size class, which is likely to be in the CPU cache.
    """
    starts = np.flatnonzero(np.diff(stages, prepend=-1))
    sizes = np.diff(starts, append=len(stages))
    is_large = sizes >= 8 * _MIN_VECTOR_SIZE
    stage_addresses = np.cumsum(sizes * ~is_large) - sizes
    memory_size, stage_last_uses = sizes[~is_large].sum(), np.maximum.reduceat(last_uses, starts)
    # Each memory region's (last use, address), by its capacity, which is a power of 2.
    regions: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for index in np.flatnonzero(is_large):
        capacity = 1 << int(sizes[index] - 1).bit_length()
        if free_regions := [x for x in regions[capacity] if x[0] < stages[starts[index]]]:
            regions[capacity].remove(latest := max(free_regions))
            stage_addresses[index] = latest[1]
        else:
            stage_addresses[index], memory_size = memory_size, memory_size + capacity
        regions[capacity].append((stage_last_uses[index], stage_addresses[index]))
    return np.repeat(stage_addresses - starts, sizes) + np.arange(len(stages)), int(memory_size)


@register_jitable
def _measure_runs(instructions: np.ndarray) -> np.ndarray:
    """Return the length of the run that starts at each instruction, by instruction and operand.

    In a *run* of instructions, an operand's address is constant, or rises by 1 each time.
    """
    lengths = np.ones(instructions.shape, np.int32)
    for index in range(len(instructions) - 2, -1, -1):
        for operand in range(1, 4):
            step = instructions[index + 1, operand] - instructions[index, operand]
            if 0 <= step <= 1:
                length = lengths[index + 1, operand]
                end = instructions[index + length, operand]
                is_extended = end == instructions[index, operand] + step * length
                lengths[index, operand] = length + 1 if is_extended else 2
    return lengths


@register_jitable
def _count_independent(instructions: np.ndarray, addresses: np.ndarray, start: int) -> int:
    """Count the instructions from `start` that can form one vector block."""
    opcode, first_address, count = instructions[start, 0], addresses[start], 1
    while count < min(MAX_VECTOR_SIZE, len(instructions) - start):
        index = start + count
        if (instructions[index, 0], addresses[index]) != (opcode, first_address + count):
            break
        for operand in range(1, 4):
            if first_address <= instructions[index, operand] <= addresses[index]:
                return count
        count += 1
    return count


@register_jitable
def _limit_to_runs(run_lengths: np.ndarray, start: int, count: int) -> int:
    """Reduce `count` so the block ends where a run of `_MIN_VECTOR_SIZE` or more starts or ends."""
    for operand in range(1, 4):
        if run_lengths[start, operand] >= _MIN_VECTOR_SIZE:
            count = min(count, run_lengths[start, operand])
            continue
        for offset in range(_MIN_VECTOR_SIZE, count):
            if run_lengths[start + offset, operand] >= _MIN_VECTOR_SIZE:
                count = offset
                break
    return count


@register_jitable
def _write_header(words: np.ndarray, position: int, *fields: int) -> int:
    for index in range(BLOCK_HEADER_SIZE):
        words[position + index] = fields[index]
    return position + BLOCK_HEADER_SIZE


@register_jitable
def _write_vector_block(
    words: np.ndarray,
    position: int,
    block_type: int,
    instructions: np.ndarray,
    run_lengths: np.ndarray,
    result: int,
    scratch: int,
) -> int:
    """Write a GATHER block for each operand that is not one run, then the `instructions` block."""
    count, zero, operands = (
        len(instructions),
        _convert_to_int64(0),
        instructions[0].astype(np.int64),
    )
    mask = zero
    for operand in range(1, 3 if block_type == BlockType.SUM_PRODUCTS.value else 4):
        if run_lengths[operand] < count:
            gather, address = (
                _convert_to_int64(BlockType.GATHER.value),
                scratch + (operand - 1) * count,
            )
            position = _write_header(
                words, position, gather, count, address, zero, zero, zero, zero
            )
            for index in range(count):
                words[position + index] = instructions[index, operand]
            position, operands[operand] = position + count, address
        elif instructions[1, operand] == operands[operand]:
            mask += 1 << (operand - 1)
    a, b, c = operands[1], operands[2], operands[3]
    return _write_header(words, position, block_type, count, result, a, b, c, mask)


def encode_blocks(
    instructions: np.ndarray,
    addresses: np.ndarray,
    continues_sum: np.ndarray,
    scratch: int,
    words: np.ndarray,
) -> int:
    """Write the blocks that execute `instructions` to `words`, and return the word count.

    `addresses` are those of the results. `continues_sum` marks each MULTIPLY_ADD whose operand c is
    the previous MULTIPLY_ADD's result, and the only use of that result.
    """
    run_lengths, zero = _measure_runs(instructions), _convert_to_int64(0)
    index, position, sequence_position = zero, zero, zero - 1
    while index < len(instructions):
        block_type, count = _convert_to_int64(instructions[index, 0]), zero + 1
        while count < min(MAX_VECTOR_SIZE, len(addresses) - index) and continues_sum[index + count]:
            count += 1
        is_sum = count >= _MIN_VECTOR_SIZE
        if is_sum:
            block_type = BlockType.SUM_PRODUCTS.value
        else:
            count = _count_independent(instructions, addresses, index)
        if count >= _MIN_VECTOR_SIZE:
            count = _limit_to_runs(run_lengths, index, count)
            block = instructions[index : index + count]
            result = addresses[index + count - 1 if is_sum else index]
            position = _write_vector_block(
                words, position, block_type, block, run_lengths[index], result, scratch
            )
            index, sequence_position = index + count, -1
            continue
        if sequence_position < 0 or addresses[index] != addresses[index - 1] + 1:
            block_type, sequence_position = BlockType.SEQUENCE.value, position
            position = _write_header(
                words, position, block_type, zero, addresses[index], zero, zero, zero, zero
            )
        words[sequence_position + 1] += 1
        for field in range(4):
            words[position + field] = instructions[index, field]
        index, position = index + 1, position + 4
    return position
