"""Five branchy functions: as scalar Python, which longtail and Numba compile, and in torch.

Constants are float32, since Numba would otherwise compute in float64.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

HALF, ONE, TWO, FOUR = np.float32([0.5, 1, 2, 4])
TOLERANCE = np.float32(1e-4)  # Of Newton's last step, after which the error is far smaller.
SQRT_HALF, INVERSE_SQRT_2PI = np.float32([0.5**0.5, (2 * math.pi) ** -0.5])
START_OFFSET, LEAST_DEVIATION, ESCAPE_LIMIT = np.float32(0.85), np.float32(0.05), 256


def lambert_w(x):
    w = math.log1p(x)
    while True:
        e = math.exp(w)
        step = (w * e - x) / (e * (w + ONE))
        w -= step
        if abs(step) < TOLERANCE:
            return w


def implied_volatility(price, strike, years):
    """Of a Black-Scholes call on a forward of 1, starting where the price bends."""
    moneyness = -math.log(strike)
    deviation = max(math.sqrt(TWO * abs(moneyness)), LEAST_DEVIATION)
    while True:
        d1 = moneyness / deviation + HALF * deviation
        d2 = d1 - deviation
        model = HALF * (math.erfc(-d1 * SQRT_HALF) - strike * math.erfc(-d2 * SQRT_HALF))
        step = (model - price) / (INVERSE_SQRT_2PI * math.exp(-HALF * d1 * d1))
        deviation -= step
        if abs(step) < TOLERANCE:
            return deviation / math.sqrt(years)


def activation(x):
    if x < -ONE:
        return math.expm1(x + ONE) - ONE
    if x < ONE:
        return x * math.tanh(math.log1p(math.exp(x)))
    return ONE + math.log(x)


def kepler(mean, eccentricity):
    anomaly = mean + START_OFFSET * eccentricity
    while True:
        error = anomaly - eccentricity * math.sin(anomaly) - mean
        step = error / (ONE - eccentricity * math.cos(anomaly))
        anomaly -= step
        if abs(step) < TOLERANCE:
            return anomaly


def mandelbrot(real, imaginary):
    x, y, count = real, imaginary, 0
    while count < ESCAPE_LIMIT and x * x + y * y <= FOUR:
        x, y = x * x - y * y + real, TWO * x * y + imaginary
        count += 1
    return np.float32(count)


# torch's best form of Newton's method has no test: all inputs take the fewest steps that suffice.
def _lambert_w(steps: int, x: Tensor) -> Tensor:
    w = x.log1p()
    for _ in range(steps):
        e = w.exp()
        w = w - (w * e - x) / (e * (w + 1))
    return w


def _call_price(strike: Tensor, moneyness: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    d1 = moneyness / deviation + 0.5 * deviation
    first, second = (torch.erfc(d * -(0.5**0.5)) for d in (d1, d1 - deviation))
    return 0.5 * (first - strike * second), (2 * math.pi) ** -0.5 * (-0.5 * d1 * d1).exp()


def _implied_volatility(steps: int, price: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    moneyness = -strike.log()
    deviation = (2 * moneyness.abs()).sqrt().clamp(min=0.05)
    for _ in range(steps):
        model, slope = _call_price(strike, moneyness, deviation)
        deviation = deviation - (model - price) / slope
    return deviation / years.sqrt()


def _activation(steps: int, x: Tensor) -> Tensor:
    upper = torch.where(x < 1, x * x.exp().log1p().tanh(), 1 + x.abs().log())
    return torch.where(x < -1, (x + 1).expm1() - 1, upper)


def _kepler(steps: int, mean: Tensor, eccentricity: Tensor) -> Tensor:
    anomaly = mean + 0.85 * eccentricity
    for _ in range(steps):
        error = anomaly - eccentricity * anomaly.sin() - mean
        anomaly = anomaly - error / (1 - eccentricity * anomaly.cos())
    return anomaly


def escape_steps(x: Tensor, y: Tensor, real: Tensor, imaginary: Tensor, count: Tensor) -> tuple:
    """Sixteen iterations. A point that has escaped grows to infinity or NaN, and counts no more."""
    for _ in range(16):
        xx, yy = x * x, y * y
        count = count + (xx + yy <= 4)
        x, y = xx - yy + real, 2 * x * y + imaginary
    return x, y, real, imaginary, count


def mandelbrot_in_torch(advance: Callable, real: Tensor, imaginary: Tensor) -> Tensor:
    """Escaped points are dropped whenever they are the greater part."""
    out, places = torch.empty_like(real), torch.arange(len(real), device=real.device)
    state = real.clone(), imaginary.clone(), real, imaginary, torch.zeros_like(real)
    for done in range(16, ESCAPE_LIMIT + 1, 16):
        state = advance(*state)
        if 2 * (stays := state[-1] == done).count_nonzero() < len(places):
            out[places], kept = state[-1], stays.nonzero()[:, 0]
            places, state = places[kept], tuple(values[kept] for values in state)
    return out.index_put_((places,), state[-1])


class Problem(NamedTuple):
    title: str
    scalar: Callable
    in_torch: Callable[..., Tensor] | None  # Takes a number of steps first.
    inputs: list[Tensor]  # Like inputs are neighbours.


def problems(size: int, device: torch.device | str = "cpu") -> list[Problem]:
    generator = torch.Generator(device).manual_seed(0)

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(size, device=device).uniform_(low, high, generator=generator)

    def ordered(low: float, high: float) -> Tensor:
        return uniform(low, high).sort().values

    strike, years, volatility = ordered(0.7, 1.4), uniform(0.5, 2), uniform(0.2, 0.6)
    price = _call_price(strike, -strike.log(), volatility * years.sqrt())[0]
    pixel, side = torch.arange(size, device=device), math.isqrt(size)
    image = [pixel % side * (3 / side) - 2, pixel // side * (3 / side) - 1.5]
    orbits = [ordered(0, math.pi), uniform(0, 0.95)]
    return [
        Problem("Lambert's W", lambert_w, _lambert_w, [ordered(-5, 14).exp()]),
        Problem(
            "implied volatility", implied_volatility, _implied_volatility, [price, strike, years]
        ),
        Problem("a piecewise activation", activation, _activation, [ordered(-3, 3)]),
        Problem("Kepler's equation", kepler, _kepler, orbits),
        Problem("Mandelbrot", mandelbrot, None, image),
    ]


def shuffled(inputs: list[Tensor]) -> list[Tensor]:
    order = torch.randperm(len(inputs[0]), generator=torch.Generator().manual_seed(0))
    return [values[order.to(values.device)] for values in inputs]


def agrees(problem: Problem, found: Tensor, expected: Tensor) -> bool:
    if problem.in_torch is None:  # Near the set's edge, another rounding gives another count.
        return bool((found != expected).float().mean() < 0.005)
    return torch.allclose(found, expected, rtol=1e-4, atol=1e-4)


def in_torch(problem: Problem, expected: Tensor, prepare: Callable = lambda call: call) -> Callable:
    """torch's form of a problem, with `prepare` such as `torch.compile` applied to it."""
    if (solve := problem.in_torch) is None:
        advance = prepare(escape_steps)
        return lambda *inputs: mandelbrot_in_torch(advance, *inputs)
    steps = next(n for n in range(1, 40) if agrees(problem, solve(n, *problem.inputs), expected))
    solve = prepare(solve)
    return lambda *inputs: solve(steps, *inputs)
