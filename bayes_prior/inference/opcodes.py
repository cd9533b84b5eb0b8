"""The scalar instructions of a tape, and the blocks in which the kernel executes them.

An instruction is four integers: an opcode, and the addresses of the operands a, b and c. Until
`scheduler` assigns the final addresses, each instruction's result has its own address.
"""

from enum import IntEnum, auto


class Opcode(IntEnum):
    """`kernel.apply_operation` defines these, and `optimizer` has their derivatives."""

    MULTIPLY_ADD = auto()
    DIVIDE = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    LOG1P = auto()
    SOFTPLUS = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    POWER = auto()
    MAXIMUM = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    SELECT = auto()
    LOG_RISING_FACTORIAL = auto()
    DIGAMMA_DIFFERENCE = auto()
    INVERSE_LINK = auto()
    # These mark a tape's inputs and are never executed. They must have the highest values.
    COORDINATE = auto()
    CONSTANT = auto()


BLOCK_HEADER_SIZE = 7
"""A block's header has its type, its length `count`, the addresses of its first result and of a, b
and c, and a mask. Bit 0, 1 or 2 of the mask is set if a, b or c is a scalar, not `count` values."""


class BlockType(IntEnum):
    """The types of block other than a *vector block*.

    A vector block's type is an `Opcode`, which it applies elementwise to vectors a, b and c.
    """

    SEQUENCE = 100
    """Executes the `count` instructions that follow the header."""
    GATHER = auto()
    """Copies the values at the `count` addresses that follow the header."""
    SUM_PRODUCTS = auto()
    """Has one result: the scalar c plus the dot product of the vectors a and b."""
