"""Writes src/simd/math/tables.rs: Chebyshev fits of the vector functions, and the bits of 2/pi. Needs mpmath."""

from pathlib import Path

import mpmath as mp

mp.mp.prec = 200


def odd_tail(function):
    """P in function(s) = s + s^3 P(s^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(u):
    t = u + 0.5
    a = 2 / t - 2
    return mp.erfc(a) * mp.exp(a * a) / t


LOG_SPAN = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
QUARTER_TURN = (mp.pi / 4) ** 2 * 1.001

# name: (what P is, P, interval, terms for float32, terms for float64)
SERIES = {
    "Exp": ("exp(r) = 1 + r + r^2 P(r)", lambda r: (mp.expm1(r) - r) / r**2 if r else 0.5, (-0.3467, 0.3467), 5, 11),
    "Atanh": ("atanh(s) = s + s^3 P(s^2)", odd_tail(mp.atanh), (0, LOG_SPAN), 3, 7),
    "AtanhTail": (
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2)",
        lambda z: (odd_tail(mp.atanh)(z) - mp.mpf(1) / 3) / z,
        (0, LOG_SPAN),
        1,
        8,
    ),
    "Sinh": ("sinh(s) = s + s^3 P(s^2)", odd_tail(mp.sinh), (0, 1), 4, 7),
    "Sin": ("sin(s) = s + s^3 P(s^2)", odd_tail(mp.sin), (0, QUARTER_TURN), 3, 6),
    "Cos": ("cos(s) = 1 - s^2 / 2 + s^4 P(s^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, (0, QUARTER_TURN), 3, 6),
    "Asin": ("asin(s) = s + s^3 P(s^2)", odd_tail(mp.asin), (0, 0.25), 5, 13),
    "Atan": ("atan(s) = s + s^3 P(s^2)", odd_tail(mp.atan), (0, 1), 9, 21),
    "Erf": ("erf(s) = s + s P(s^2)", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 7, 12),
    "Erfc": ("erfc(a) = exp(-a^2) t P(t - 1/2), t = 2 / (2 + a)", scaled_erfc, (-0.435, 0.5), 9, 24),
}

lines = ["//! Written by scripts/fit-series.py. Coefficients run from the highest power down.", "", "use super::Series;"]
for name, (meaning, function, interval, *counts) in SERIES.items():
    single, double = (mp.chebyfit(function, interval, count) for count in counts)
    lines += ["", f"/// {meaning}", f"pub struct {name};", f"impl Series for {name} {{"]
    lines += [f"const SINGLE: &[f64] = &{[float(f'{float(c):.10e}') for c in single]};"]
    lines += [f"const DOUBLE: &[f64] = &{[float(c) for c in double]};", "}"]


def minimax_exp_quotient(terms, reach):
    """P in exp(r) = 1 + r P(r) with the least relative error, by Lawson's reweighted least squares."""
    points = [reach * mp.cos(mp.pi * (i + 0.5) / 100) for i in range(100)]
    rows = [[r ** (terms - k) / mp.exp(r) for k in range(terms)] for r in points]
    wanted, weights = [-mp.expm1(-r) for r in points], [1] * len(points)
    for _ in range(60):
        left = mp.matrix([[mp.sqrt(w) * value for value in row] for w, row in zip(weights, rows)])
        fit = mp.lu_solve(left, mp.matrix([mp.sqrt(w) * y for w, y in zip(weights, wanted)]))
        weights = [w * abs(mp.fdot(row, fit) - y) for w, row, y in zip(weights, rows, wanted)]
        weights = [w / max(weights) for w in weights]
    return [float(f"{float(c):.10e}") for c in fit]


lines += ["", "/// exp(r) = 1 + r P(r), for float32", f"pub const EXP_QUOTIENT: [f64; 5] = {minimax_exp_quotient(5, 0.3467)};"]

mp.mp.prec = 1400
chunks = [int(mp.floor(2 / mp.pi * 2 ** (26 * (i + 1)))) % 2**26 for i in range(47)]
lines += ["", "/// The binary digits of 2/pi, 26 at a time.", f"pub static TWO_OVER_PI: [u32; 47] = {chunks};"]

rest, parts = mp.pi / 2, []
for bits in (33, 33, 53):
    with mp.workprec(bits):
        parts.append(+rest)
    rest -= parts[-1]
lines += ["", "/// Parts of pi/2, of which the first two have 33 bits.", f"pub const HALF_PI: [f64; 3] = {[float(p) for p in parts]};"]

(Path(__file__).parent.parent / "src/simd/math/tables.rs").write_text("\n".join(lines) + "\n")
