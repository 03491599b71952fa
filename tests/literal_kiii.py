"""The KIII exactly as docs/model.md prints it, in plain NumPy.

It imports nothing from the package, and every number is written where the equations have it. So a
mistake in the package's wiring, which all of the back ends would share, shows up against this file.
"""

import numpy as np

IN_EACH_CHANNEL = ["P", "M1", "M2", "G1", "G2"]
CENTRAL = ["E1", "E2", "I1", "I2", "A1", "A2", "B1", "B2", "C", "D1", "D2", "D3", "D4"]
TIME_CONSTANTS = {"D1": (20, 10), "D2": (26, 15), "D3": (25, 12), "D4": (39, 24)}


def Q(x, q):
    return np.maximum(q * (1 - np.exp(-(np.exp(np.minimum(x, 10)) - 1) / q)), -1)


def others(y):
    """For each channel, the mean over the other channels."""
    n = len(y)
    return np.array([np.delete(y, i).mean() if n > 1 else 0.0 for i in range(n)])


def drives(x, R, w, noise):
    P = Q(x["P"], 1.824)
    M1, M2, G1, G2 = (Q(x[name], 5) for name in ("M1", "M2", "G1", "G2"))
    E1, E2, I1, I2 = (Q(x[name], 5) for name in ("E1", "E2", "I1", "I2"))
    A1, A2, B1, B2, C = (Q(x[name], 5) for name in ("A1", "A2", "B1", "B2", "C"))
    D1, D2, D3, D4 = x["D1"], x["D2"], x["D3"], x["D4"]
    lateral = 2.5 * others(M1) if w is None else w @ M1
    return {
        "P": 20 * R + 0.9 * others(P) + 4 * D2,
        "M1": 3 * R + 0.779 * P + 1.5 * M2 - 2.063 * (G1 + G2) + lateral,
        "M2": 1.5 * M1 - 2.063 * G1,
        "G1": 2.323 * (M1 + M2) - 2.445 * G2 - others(G1) + 0.5 * D1 + 4 * D4,
        "G2": 2.323 * M1 - 2.445 * G1,
        "E1": 1.3 * M1.mean() + 1.202 * E2 - 1.426 * (I1 + I2) + noise,
        "E2": 1.202 * E1 - 1.426 * I1,
        "I1": 1.372 * (E1 + E2) - 1.571 * I2 + 0.5 * D3,
        "I2": 1.372 * E1 - 1.571 * I1,
        "A1": 1.7 * M1.mean() + 0.823 * A2 - 1.938 * (B1 + B2),
        "A2": 0.823 * A1 - 1.938 * B1,
        "B1": 1.947 * (A1 + A2) - 2.354 * B2 + 1.187 * C,
        "B2": 1.947 * A1 - 2.354 * B1,
        "C": -1.3 * B1,
        "D1": E1,
        "D2": E1,
        "D3": A1,
        "D4": C,
    }


def simulate(inputs, x, v, w=None, noise=0.0, steps=2):
    """Integrate one network by the 3/8 rule.

    Args:
        inputs: (frames, n): the receptor input R. Each frame is held for 1 ms.
        x: Each node's starting state by name, (n,) in the channels and (1,) in the centre.
        v: Each node's starting x', likewise.
        w: The (n, n) lateral weights of M1, from column to row, or None for the untrained ones.
        noise: A constant in the place of the central noise.
        steps: The number of steps in a frame.

    Returns:
        Each node's x at the end of each frame, by name.
    """
    names = IN_EACH_CHANNEL + CENTRAL
    edges = np.cumsum([len(x[name]) for name in names])[:-1]

    def by_name(values):
        return dict(zip(names, np.split(values, edges, axis=-1)))

    def derivative(state, R):
        x, v = by_name(state[0]), by_name(state[1])
        accelerations = []
        for name, drive in drives(x, R, w, noise).items():
            a, b = 1 / np.array(TIME_CONSTANTS[name]) if name in TIME_CONSTANTS else (0.22, 0.72)
            accelerations.append(a * b * drive - (a + b) * v[name] - a * b * x[name])
        return np.array([state[1], np.concatenate(accelerations)])

    state = np.array([np.concatenate([part[name] for name in names]) for part in (x, v)])
    h, trace = 1 / steps, []
    for R in inputs:
        for _ in range(steps):
            k1 = derivative(state, R)
            k2 = derivative(state + h * k1 / 3, R)
            k3 = derivative(state + h * (k2 - k1 / 3), R)
            k4 = derivative(state + h * (k1 - k2 + k3), R)
            state = state + h * (k1 + 3 * k2 + 3 * k3 + k4) / 8
        trace.append(state[0])
    return by_name(np.array(trace))
