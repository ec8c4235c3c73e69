"""Dense NumPy reference implementations of the steps that the sparse methods share."""

import numpy as np
from scipy.special import iv


def normalize_rows(rows):
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, norms, out=np.zeros_like(rows), where=norms > 1e-9)


def compute_transition_matrix(W):
    return W / W.sum(1, keepdims=True).clip(1e-300)


def factorize(matrix, dim):
    U, S, _ = np.linalg.svd(matrix, full_matrices=False)
    return U[:, :dim] * np.sqrt(S[:dim])


def apply_propagation(W, Y, mu=0.2, theta=0.5, steps=10):
    identity = np.eye(len(W))
    shifted = identity - compute_transition_matrix(W + identity) - mu * identity
    polynomials = [identity, shifted @ shifted / 2 - identity]
    while len(polynomials) < steps:
        polynomials.append(2 * polynomials[1] @ polynomials[-1] - polynomials[-2])
    F = sum((2 - (k == 0)) * (-1) ** k * iv(k, theta) * T @ Y for k, T in enumerate(polynomials))
    return normalize_rows(factorize((W + identity) @ (Y - F), Y.shape[1]))


def assert_same_products(actual, expected, tolerance=2e-3):
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=tolerance)
