"""One-vs-rest logistic regression, with all labels fitted in the same matrix products.

The objective is scikit-learn's with C = 1; fitting its labels one by one takes ten times as long.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_HISTORY_SIZE = 10
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-3
# The typical norm of skip-gram vectors, to which the papers applied C = 1.
_TARGET_NORM = 3.0


def standardize(vectors: Tensor) -> Tensor:
    """Center `vectors`, and scale them by one factor to an RMS norm of `_TARGET_NORM`."""
    centered = vectors.double() - vectors.double().mean(0)
    rms_norm = centered.square().sum(1).mean().sqrt()
    return (centered * (_TARGET_NORM / rms_norm.clamp_min(1e-300))).float()


def _compute_lbfgs_direction(
    gradient: Tensor, preconditioner: Tensor, history: list[tuple[Tensor, Tensor, Tensor]]
) -> Tensor:
    """Apply the L-BFGS two-loop recursion to each column of `gradient` independently."""
    direction, alphas = gradient.clone(), []
    for step, gradient_change, rho in reversed(history):
        alphas.append(rho * (step * direction).sum(0))
        direction -= alphas[-1] * gradient_change
    direction *= preconditioner
    for (step, gradient_change, rho), alpha in zip(history, reversed(alphas), strict=True):
        direction += (alpha - rho * (gradient_change * direction).sum(0)) * step
    return -direction


def fit_predict(train_features: Tensor, labels: Tensor, test_features: Tensor) -> Tensor:
    """Fit one classifier per label with preconditioned L-BFGS, and return the test logits.

    Args:
        train_features: [train_count, dim].
        labels: bool [train_count, label_count].
        test_features: [test_count, dim].

    Returns:
        [test_count, label_count]; infinite for a label that is constant in the training set.
    """
    # In the eigenbasis of the data the Hessian is nearly diagonal; the penalty is unchanged.
    mean = train_features.mean(0)
    basis = torch.linalg.eigh((train_features - mean).T @ (train_features - mean)).eigenvectors
    x, y = F.pad((train_features - mean) @ basis, (0, 1), value=1.0), labels.float()
    penalty = F.pad(x.new_ones(x.shape[1] - 1), (0, 1))[:, None]
    positive_rates = y.mean(0)
    is_constant = (positive_rates == 0) | (positive_rates == 1)
    y = torch.where(is_constant, 0.5, y)

    weights = x.new_zeros(x.shape[1], y.shape[1])
    weights[-1] = y.mean(0).logit()
    logits, squared_features = x @ weights, x.square().T
    gradient = x.T @ (logits.sigmoid() - y)
    history: list[tuple[Tensor, Tensor, Tensor]] = []
    for _ in range(_MAX_ITERATIONS):
        probabilities = logits.sigmoid()
        preconditioner = 1 / (
            squared_features @ (probabilities * (1 - probabilities)) + penalty + 1e-6
        )
        if (gradient.square() * preconditioner).sum(0).max() < _TOLERANCE**2:
            break
        direction = _compute_lbfgs_direction(gradient, preconditioner, history)
        logit_slopes = x @ direction
        # One Newton step along the direction, clipped so that no logit changes by more than 4.
        curvature = (probabilities * (1 - probabilities) * logit_slopes.square()).sum(0)
        curvature += (penalty * direction.square()).sum(0)
        step_size = -(gradient * direction).sum(0) / curvature.clamp_min(1e-20)
        step_size /= (step_size.abs() * logit_slopes.abs().amax(0) / 4).clamp_min(1)
        weights += step_size * direction
        logits += step_size * logit_slopes
        previous_gradient, gradient = gradient, x.T @ (logits.sigmoid() - y) + penalty * weights
        step_curvature = (step_size * direction * (gradient - previous_gradient)).sum(0)
        rho = torch.where(step_curvature > 1e-12, 1 / step_curvature, 0)
        history = [
            *history[1 - _HISTORY_SIZE :],
            (step_size * direction, gradient - previous_gradient, rho),
        ]
    test_logits = (test_features - mean) @ (basis @ weights[:-1]) + weights[-1]
    return torch.where(is_constant, torch.inf * (positive_rates - 0.5), test_logits)
