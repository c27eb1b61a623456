"""Written by scripts/fit_coefficients.py. Polynomials list their highest power first."""

# fmt: off
LOG2_E = 1.442695
EXP_SERIES = (
    0.0013821226, 0.008368667, 0.04166826, 0.16666521,
    0.49999994, 1.0, 1.0,
)
EXP2_SERIES = (
    0.00015326493, 0.0013390812, 0.009618506, 0.0555036,
    0.24022648, 0.6931472, 1.0,
)
EXPM1_SERIES = (
    0.0013870639, 0.008366256, 0.041667435, 0.16666546,
    0.49999997,
)
