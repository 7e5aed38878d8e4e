"""Predicts the loss at untried values, by a Gaussian process that is fitted to the changes in loss seen so far.

Only differences are used (going from here to there lost that much), so neither a machine that drifts nor
another agent's keep spoils the earlier results.

Products go through `einsum`, never `@`. That would start BLAS's threads, which on a machine that is busy with
an evaluation make a fit a hundred times slower.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

MOST_COMPARISONS = 90  # OpenBLAS inverts a matrix of under 100 rows without threads

_FIT_STEPS = 12
_BOWL = 0.1  # what a move of one unit is expected to lose before any result, since most changes do harm
_LENGTH, _LENGTH_DOUBT = (
    3.0,
    0.8,
)  # the expected length over which the loss varies, and the sd of its logarithm
_LEAST_LUCK = 0.25  # of a noisy metric, whose noise may be larger here than where it was estimated
_JITTER = 1e-6


class Surrogate:
    """Holds the posterior. Points are rows of positions, with the present values at zero.

    Its parameters are the logarithms of a length for each column, of the loss's size, of the luck that belongs
    to a point (the best's is shared by all comparisons with it), and of the noise of one comparison.
    """

    def __init__(self, before: Array, after: Array, losses: Array, noise: float, weights: Array) -> None:
        """`weights` says how much each column is expected to matter. `losses` are of about unit size."""
        self._observe(before, after, losses)
        doubts = np.array([*[_LENGTH_DOUBT] * len(weights), 1.0, 0.7, 0.7])
        luck = max(0.7 * noise, _LEAST_LUCK) if noise else 0.03
        prior = np.log([*(_LENGTH / np.sqrt(weights)), 1.5, luck, luck / 2])
        self._parameters, steps, previous = prior.copy(), np.full(len(prior), 0.3), np.zeros(len(prior))
        for _ in range(_FIT_STEPS if len(losses) > 1 else 0):  # Rprop, which needs no line search
            slope = np.sign(self._likelihood_slope() - (self._parameters - prior) / doubts**2)
            steps *= np.where(slope * previous < 0, 0.5, 1.1)
            self._parameters += steps * slope
            previous = slope
        self._solve()

    def expect(self, before: Array, after: Array) -> None:
        """Take comparisons that are still being measured as seen, with the results that it predicts for them."""
        predicted = self.mean(after) - self.mean(before)
        old = self._before, self._after, self._losses
        self._observe(*(np.concatenate(pair) for pair in zip(old, (before, after, predicted), strict=True)))
        self._solve()

    @property
    def scatter(self) -> float:
        """Return the sd of a new result about the smooth loss, as fitted to the results so far."""
        return float(np.sqrt(np.exp(2 * self._parameters[-2:]).sum()))

    def mean(self, points: Array) -> Array:
        return np.asarray(_bowl(points) + (self._kernel(points, self._points)[0] * self._weights).sum(axis=1))

    def gains(self, points: Array, over: Array) -> tuple[Array, Array]:
        """Return the mean and the sd of each point's gain over the one point in `over`."""
        cross = self._kernel(points, self._points)[0] - self._kernel(over, self._points)[0]
        prior = 2 * (np.exp(2 * self._parameters[-3]) - self._kernel(points, over)[0][:, 0])
        variance = prior - (_product(cross, self._precision) * cross).sum(axis=1)
        mean = _bowl(over) - _bowl(points) - (cross * self._weights).sum(axis=1)
        return mean, np.sqrt(np.maximum(variance, 1e-12))

    def _observe(self, before: Array, after: Array, losses: Array) -> None:
        self._before, self._after, self._losses = before, after, losses
        self._points, index = np.unique(np.concatenate([before, after]), axis=0, return_inverse=True)
        self._starts, self._ends = index.reshape(2, -1)
        self._residuals = losses - self._differences(_bowl(self._points))

    def _differences(self, by_point: Array) -> Array:
        """Return for each comparison the row of its end less the row of its start."""
        return by_point[self._ends] - by_point[self._starts]

    def _by_point(self, by_comparison: Array) -> Array:
        """Return for each point the rows of the comparisons that end there, less those that start there."""
        total = np.zeros((len(self._points), *by_comparison.shape[1:]))
        np.add.at(total, self._ends, by_comparison)
        np.subtract.at(total, self._starts, by_comparison)
        return total

    def _kernel(self, these: Array, those: Array) -> tuple[Array, Array]:
        """Return the Matérn 5/2 covariances, and the factor that their slopes by the lengths have in common."""
        lengths, size = np.exp(self._parameters[:-3]), np.exp(2 * self._parameters[-3])
        these, those = these / lengths, those / lengths
        squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * _product(these, those.T)
        far = np.sqrt(5 * np.maximum(squares, 0))
        decay = size * np.exp(-far)
        return decay * (1 + far + far * far / 3), decay * (1 + far) * 5 / 3

    def _solve(self) -> tuple[Array, Array, Array]:
        """Update the posterior. Return `_kernel` of the points, and the slope of the likelihood by the covariances."""
        luck, noise = np.exp(2 * self._parameters[-2:])
        kernel, factor = self._kernel(self._points, self._points)
        covariance = self._differences(self._differences(kernel + luck * np.eye(len(kernel))).T)
        inverse = np.linalg.inv(covariance + (noise + _JITTER) * np.eye(len(covariance)))
        solved = (inverse * self._residuals).sum(axis=1)
        self._weights, self._precision = self._by_point(solved), self._by_point(self._by_point(inverse).T)
        return kernel, factor, solved**2 - np.diag(inverse)

    def _likelihood_slope(self) -> Array:
        kernel, factor, by_comparison = self._solve()
        by_point = np.outer(self._weights, self._weights) - self._precision
        scaled, pulls = self._points / np.exp(self._parameters[:-3]), by_point * factor
        by_length = (pulls.sum(axis=1)[:, None] * scaled**2).sum(axis=0) - (
            scaled * _product(pulls, scaled)
        ).sum(axis=0)
        luck, noise = np.exp(2 * self._parameters[-2:])
        return np.array(
            [*by_length, (by_point * kernel).sum(), luck * by_point.trace(), noise * by_comparison.sum()]
        )


def _product(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,jk->ik", left, np.ascontiguousarray(right)))


def _bowl(points: Array) -> Array:
    return np.asarray(_BOWL * (points**2).sum(axis=1))
