"""Written by scripts/fit_coefficients.py. Polynomials list their highest power first."""

# fmt: off
LN2_HIGH = 0.69314575
LN2_LOW = 1.4286068e-06
LOG_SERIES = (
    0.06769024, -0.11557288, 0.11812136, -0.124208145,
    0.14232318, -0.16667537, 0.20001447, -0.25000012,
    0.33333322, -0.5,
)
