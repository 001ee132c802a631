"""Programs as their authors would write them, with no thought of a compiler."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from whole_calls import assert_same, noise, traced_nodes

from irjit.ir import ops

PROGRAMS = {}


def given(*args, sharing=True):
    def register(function):
        PROGRAMS[function.__name__] = function, args, sharing
        return function

    return register


def spd(n):
    return noise(n, n) @ noise(n, n).T + n * np.eye(n)


@given(noise(12, 12))
def lu_with_pivoting(a):
    a, n = a.copy(), len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, order


@given(spd(10))
def cholesky(a):
    n = a.shape[0]
    low = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j] - np.dot(low[i, :j], low[j, :j])
            low[i, j] = math.sqrt(s) if i == j else s / low[j, j]
    return low


@given(20, 16, 30)
def mandelbrot(width, height, iterations):
    x, y = np.linspace(-2, 1, width), np.linspace(-1.2, 1.2, height)
    c = x + 1j * y[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, dtype=int)
    for n in range(iterations):
        inside = np.abs(z) < 2
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


CX, CY = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


@given(1 + 0.01 * noise(8, 10, 9), 0.6, 6)
def lattice_boltzmann(f, tau, steps):
    for _ in range(steps):
        for i, (cx, cy) in enumerate(zip(CX, CY)):
            f[:, :, i] = np.roll(np.roll(f[:, :, i], cx, axis=1), cy, axis=0)
        rho = f.sum(2)
        ux, uy = (f * CX).sum(2) / rho, (f * CY).sum(2) / rho
        balance = np.zeros(f.shape)
        for i, cx, cy, w in zip(range(9), CX, CY, WEIGHTS):
            cu = cx * ux + cy * uy
            balance[:, :, i] = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f += -(f - balance) / tau
    return rho


def van_der_pol(t, y):
    return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])


@given(van_der_pol, np.array([2.0, 0.0]), 3.0)
def adaptive_runge_kutta(f, y, end, tolerance=1e-4):
    t, h = 0.0, 0.1
    times, states = [t], [y]
    while t < end:
        h = min(h, end - t)
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + 0.75 * h, y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * np.linalg.norm(-5 * k1 / 72 + k2 / 12 + k3 / 9 - f(t + h, new) / 8)
        if error <= tolerance:
            t, y = t + h, new
            times.append(t)
            states.append(y)
        h *= min(2.0, max(0.2, 0.9 * (tolerance / (error + 1e-16)) ** (1 / 3)))
    return np.array(times), np.array(states)


@given(np.zeros(2), 200, np.random.default_rng(1))
def metropolis(x, steps, rng):
    def log_density(v):
        return -0.5 * np.sum(v**2)

    samples, accepted, current = np.empty((steps, len(x))), 0, log_density(x)
    for i in range(steps):
        proposal = x + rng.normal(scale=0.8, size=x.shape)
        proposed = log_density(proposal)
        if np.log(rng.random()) < proposed - current:
            x, current = proposal, proposed
            accepted += 1
        samples[i] = x
    return samples, accepted / steps


@given(np.ones((6, 6), int), 0.4, 100, 3)
def ising(spins, beta, steps, seed):
    rng, n = np.random.default_rng(seed), len(spins)
    for _ in range(steps):
        i, j = rng.integers(0, n, 2)
        near = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        change = 2 * spins[i, j] * near
        if change < 0 or rng.uniform() < math.exp(-beta * change):
            spins[i, j] *= -1
    return spins.mean()


@given(np.arange(14) % 5, np.arange(11) % 3)
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    table[:, 0], table[0] = range(len(a) + 1), range(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@given(np.arange(14) % 5, np.arange(11) % 3)
def edit_distance_in_lists(a, b):
    previous = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        current = [i]
        for j, y in enumerate(b, 1):
            current.append(min(previous[j] + 1, current[-1] + 1, previous[j - 1] + (x != y)))
        previous = current
    return previous[-1]


@given(np.array([0, 2, 2, 5, 6, 8, 9]), np.array([0, 3, 1, 2, 4, 0, 1, 4, 2]), noise(9), noise(5))
def csr_product(indptr, indices, data, x):
    y = np.empty(len(indptr) - 1)
    for row in range(len(y)):
        total = 0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        part = slice(indptr[row], indptr[row + 1])
        y[row] = total + data[part] @ x[indices[part]]
    return y


@given(noise(8, 9), 7)
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@given(noise(20), 9)
def heat_with_swapped_buffers(u, steps):
    new = u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, new = new, u
    return u


@given(noise(20), 10)
def leapfrog_wave(start, steps):
    old, now, new = start.copy(), start.copy(), np.zeros_like(start)
    for _ in range(steps):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + 0.1 * np.diff(now, 2)
        old, now, new = now, new, old
    return now


@given(spd(8), noise(8))
def conjugate_gradient(a, b, x=None, tolerance=1e-3):
    x = np.zeros_like(b) if x is None else x
    r = b - a @ x
    p, old = r, r @ r
    for step in range(100):  # noqa: B007
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r = r - alpha * ap
        new = r @ r
        if np.sqrt(new) < tolerance:
            break
        p, old = r + new / old * p, new
    else:
        raise RuntimeError("no convergence")
    return x, step


@given(noise(40, 2), 3)
def k_means(points, k):
    centres = points[:k].copy()
    while True:
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        new = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(new, centres):
            return labels, new
        centres = new


@given(np.abs(noise(9, 9)), 2)
def dijkstra(weights, source):
    n = len(weights)
    distance, done = np.full(n, np.inf), np.zeros(n, bool)
    distance[source] = 0
    for _ in range(n):
        best, nearest = np.inf, -1
        for v in range(n):
            if not done[v] and distance[v] < best:
                best, nearest = distance[v], v
        done[nearest] = True
        for v in range(n):
            distance[v] = min(distance[v], best + weights[nearest, v])
    return distance


@given(noise(30))
def quicksort(a):
    stack = [(0, len(a) - 1)]
    while stack:
        low, high = stack.pop()
        if low >= high:
            continue
        pivot, i = a[high], low
        for j in range(low, high):
            if a[j] < pivot:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        stack.append((low, i - 1))
        stack.append((i + 1, high))
    return a


@given(noise(10, 10) > 0.5, 0)
def breadth_first_search(edges, start):
    depth, queue = [-1] * len(edges), [start]
    depth[start] = 0
    while queue:
        v = queue.pop(0)
        for w in np.flatnonzero(edges[v]):
            if depth[w] < 0:
                depth[w] = depth[v] + 1
                queue.append(w)
    return depth


@given(200)
def sieve(n):
    is_prime = [True] * (n + 1)
    for p in range(2, int(n**0.5) + 1):
        if is_prime[p]:
            for multiple in range(p * p, n + 1, p):
                is_prime[multiple] = False
    return [p for p in range(2, n + 1) if is_prime[p]]


@given(noise(16) + 0j)
def iterative_fft(x):
    n = len(x)
    table = x.reshape(1, n)
    while table.shape[0] < n:
        half = table.shape[1] // 2
        twiddle = np.exp(-1j * np.pi * np.arange(table.shape[0]) / table.shape[0])[:, None]
        even, odd = table[:, :half], twiddle * table[:, half:]
        table = np.vstack([even + odd, even - odd])
    return table.ravel()


@given(noise(7, 5))
def householder_qr(a):
    m, n = a.shape
    q, r = np.eye(m), a.copy()
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        v /= np.linalg.norm(v)
        r[k:] -= 2 * np.outer(v, v @ r[k:])
        q[:, k:] -= 2 * np.outer(q[:, k:] @ v, v)
    return q, r


@dataclass
class Bodies:
    position: np.ndarray
    velocity: np.ndarray
    time: float = 0.0

    def acceleration(self):
        total = np.zeros_like(self.position)
        for i in range(len(total)):
            for j in range(i):
                d = self.position[j] - self.position[i]
                pull = d / (d @ d + 0.1) ** 1.5
                total[i] += pull
                total[j] -= pull
        return total

    @property
    def energy(self):
        return 0.5 * sum(v @ v for v in self.velocity)


@given(Bodies(noise(6, 3), noise(6, 3, seed=1)), 0.01, 8)
def n_body(bodies, dt, steps):
    energies = []
    for _ in range(steps):
        bodies.velocity += dt * bodies.acceleration()
        bodies.position = bodies.position + dt * bodies.velocity
        bodies.time += dt
        energies.append(bodies.energy)
    return energies


@given({"w": noise(3), "b": 0.0}, noise(20, 3), noise(20) > 0, 12)
def logistic_regression(params, x, y, epochs):
    losses = []
    for epoch in range(epochs):
        p = 1 / (1 + np.exp(-(x @ params["w"] + params["b"])))
        grads = {"w": x.T @ (p - y) / len(y), "b": np.mean(p - y)}
        params = {name: value - 0.5 * grads[name] for name, value in params.items()}
        losses.append(-np.mean(np.where(y, np.log(p), np.log(1 - p))))
        if epoch % 5 == 0:
            print(f"epoch {epoch:2d}: loss {losses[-1]:.4f}")
    return params, losses


@given(noise(9, 10), noise(5, 5))
def convolution(image, kernel):
    rows, columns = np.subtract(image.shape, kernel.shape) + 1
    total = 0
    for i, j in np.ndindex(kernel.shape):
        total = total + kernel[i, j] * image[i : i + rows, j : j + columns]
    return total


@given(np.array([3, 4, 2, 6, 5, 1]), np.array([4, 5, 3, 9, 6, 1]), 12)
def knapsack(weights, values, capacity):
    best = [[0] * (capacity + 1) for _ in range(len(weights) + 1)]
    for i in range(1, len(weights) + 1):
        for c in range(capacity + 1):
            best[i][c] = best[i - 1][c]
            if weights[i - 1] <= c:
                best[i][c] = max(best[i][c], best[i - 1][c - weights[i - 1]] + values[i - 1])
    return best[-1][-1]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_compiles_unmodified(name):
    function, args, sharing = PROGRAMS[name]
    assert_same(function, args, sharing=sharing)
    nodes = traced_nodes(function, *args)
    assert any(node.op is ops.LOOP for node in nodes)
    called = {node.attrs["name"] for node in nodes if node.op is ops.HOST_CALL}
    assert called <= {"print", "default_rng"}
