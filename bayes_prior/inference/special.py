"""The kernel's special functions. numba compiles them.

All but `invert_link` are inlined, with no library calls and no loops of variable length, so the
compiler can vectorize a loop that uses them. It cannot vectorize the C library's exp and log.
"""

import math

import numpy as np
from numba.extending import register_jitable

_register_inlined = register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)

_LOG_2_HIGH = 2_977_044_471 / 2**32
"""log 2 to 32 bits, so that its product with any binary exponent is exact."""
_LOG_2_LOW = 1.9082149292705877e-10
"""log 2 minus `_LOG_2_HIGH`."""
_ROUNDING_OFFSET = 1.5 * 2**52
"""Adding this rounds a number to an integer, which is then in the low bits of the sum."""
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_COEFFICIENTS = tuple(1 / power for power in range(21, 0, -2))
_STIRLING_START = 6
"""From this argument upwards, the series for log Γ and its derivative are accurate to about 1e-10.
Every argument is raised by this much, with the recurrence Γ(x + 1) = x Γ(x)."""


@_register_inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    value = 0.0
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


@_register_inlined
def _get_bits(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


@_register_inlined
def _compute_power_of_two(exponent: np.int64) -> float:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@_register_inlined
def compute_exp(x: float) -> float:
    """exp(x) = 2ᵏ exp(r), where |r| ≤ log(2) / 2, by Taylor's series."""
    x = -750.0 if x < -750 else 750.0 if x > 750 else x
    rounded = x * (1 / math.log(2)) + _ROUNDING_OFFSET
    k, exponent = rounded - _ROUNDING_OFFSET, _get_bits(rounded) - _get_bits(_ROUNDING_OFFSET)
    value = _evaluate_polynomial(_EXP_COEFFICIENTS, x - k * _LOG_2_HIGH - k * _LOG_2_LOW)
    # With two factors, the product overflows or underflows only if the result does.
    half = exponent >> 1
    return value * _compute_power_of_two(half) * _compute_power_of_two(exponent - half)


@_register_inlined
def compute_log(x: float) -> float:
    """log(x) = k log(2) + 2 atanh((m - 1) / (m + 1)), where x = 2ᵏ m and √½ ≤ m < √2."""
    is_subnormal = x < 2.0**-1022
    bits = _get_bits(x * 2.0**54 if is_subnormal else x)
    exponent = (bits - _get_bits(math.sqrt(0.5))) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    k = np.float64(np.int32(exponent)) - (54.0 if is_subnormal else 0.0)
    value = 2 * ratio * _evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)
    value = k * _LOG_2_HIGH + (value + k * _LOG_2_LOW)
    value = x if x == np.inf else value
    return value if x > 0 else -np.inf if x == 0 else np.nan


@_register_inlined
def _compute_log1p(x: float) -> float:
    """log(1 + x) for a finite x. The second term corrects the rounding of the sum."""
    total = 1 + x
    return compute_log(total) + (x - (total - 1)) / total


@_register_inlined
def _sum_log_gamma_series(inverse: float) -> float:
    return inverse * _evaluate_polynomial((-1 / 1680, 1 / 1260, -1 / 360, 1 / 12), inverse**2)


@_register_inlined
def _sum_digamma_series(inverse: float) -> float:
    return inverse**2 * _evaluate_polynomial((-1 / 240, 1 / 252, -1 / 120, 1 / 12), inverse**2)


@_register_inlined
def compute_log_rising_factorial(start: float, count: float) -> float:
    """log Γ(start + count) - log Γ(start), by Stirling's series, with no cancellation."""
    numerator, denominator = 1.0, 1.0
    for _ in range(_STIRLING_START):  # Γ(x) = Γ(x + 1) / x
        numerator, denominator, start = numerator * start, denominator * (start + count), start + 1
    inverse_start, inverse_end = 1 / start, 1 / (start + count)
    value = (start - 0.5) * _compute_log1p(count * inverse_start)
    value += count * (compute_log(start + count) - 1) + compute_log(numerator / denominator)
    return value + _sum_log_gamma_series(inverse_end) - _sum_log_gamma_series(inverse_start)


@_register_inlined
def compute_digamma_difference(start: float, count: float) -> float:
    """The derivative of `compute_log_rising_factorial` with respect to `start`."""
    numerator, denominator = 0.0, 1.0
    for _ in range(_STIRLING_START):  # Sums count / factor, with one division at the end.
        factor = start * (start + count)
        numerator, denominator = numerator * factor + count * denominator, denominator * factor
        start += 1
    inverse_start, inverse_end = 1 / start, 1 / (start + count)
    value = numerator / denominator + _compute_log1p(count * inverse_start)
    value += count * inverse_start * inverse_end / 2
    return value + _sum_digamma_series(inverse_start) - _sum_digamma_series(inverse_end)


@register_jitable(error_model="numpy")
def invert_link(target: float, weight: float) -> float:
    """Solve x + `weight` sigmoid(x) = `target` for x, where `weight` is not negative."""
    # (x, target) ↦ (-x, weight - target) preserves the equation, so solve for a root of at most 0.
    # The function is convex there, so Newton's method converges.
    sign = 1.0 if target <= weight / 2 else -1.0
    target = target if sign > 0 else weight - target
    # The initial value nearly solves x + weight exp(x) = target, or weight sigmoid(x) = target.
    root = min(target, math.log(max(target, 1.0) / max(weight - max(target, 0.0), 1e-300)), 0.0)
    for _ in range(50):
        sigmoid = 1 / (1 + math.exp(-root))
        slope = weight * sigmoid * (1 - sigmoid)
        step = (root + weight * sigmoid - target) / (1 + slope)
        # Halley's correction to Newton's step.
        root -= step / max(1 - step * slope * (0.5 - sigmoid) / (1 + slope), 0.5)
        if not abs(step) > 1e-5:
            break
    return sign * root
