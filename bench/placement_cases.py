"""Made-up networks of the usual kinds at any size, and the kernels' inputs, for the benchmarks."""

import numpy as np

from pyplan.kernels import placement as kernels
from pyplan.kernels.placement.cycles import CHEAPEST_LINK, KERNIGHAN_LIN
from pyplan.placement import Network, Problem, Tier
from pyplan.placement.instance import Instance

GIGABIT = 1e9 / 8
GRADIENT, ACTIVATIONS = 0.65e9, 0.47e9


def regions(stages, replicas, seed=0, noise=0.0, sites=10, access=False):
    """Devices in shuffled sites of uneven size on a map. `access` puts each behind its own slow, one-way line."""
    rng, devices = np.random.default_rng(seed), stages * replicas
    x, y = rng.random((2, sites))
    distance = np.hypot(x[:, None] - x, y[:, None] - y)
    site = rng.choice(sites, devices, p=rng.dirichlet(np.full(sites, 4.0)))
    latency = (0.005 + 0.2 * distance)[site][:, site]
    bandwidth = np.where(distance > 0, 1.3 / (1 + 3 * distance), 2.0)[site][:, site] * GIGABIT
    if access:
        up, down = rng.uniform(0.1, 1.0, (2, devices)) * GIGABIT
        bandwidth = np.minimum(bandwidth, np.minimum(up[:, None], 3 * down))
    jitter = 1 + noise * rng.uniform(-1, 1, (2, devices, devices))
    return Problem(
        Network.from_matrices(latency * jitter[0], bandwidth * jitter[1]), stages, replicas, GRADIENT, ACTIVATIONS
    )


def racks(stages, replicas, seed=0, fragmented=False):
    """Hosts of 8, racks of 16 hosts and pods of 32 racks, in shuffled order. If `fragmented`, others use a quarter."""
    rng, devices = np.random.default_rng(seed), stages * replicas
    hosts = rng.permutation(devices // 8 * (4 if fragmented else 3) // 3)[: devices // 8].repeat(8)
    tiers = [(hosts, 2e-6, 2400), (hosts // 16, 5e-6, 400), (hosts // 512, 2e-5, 100)]
    tiers = [Tier(groups, latency, gigabits * GIGABIT) for groups, latency, gigabits in tiers]
    return Problem(Network.from_tiers(devices, tiers, 1e-4, 25 * GIGABIT), stages, replicas, 3.5e9, 0.5e9)


def kernel_calls():
    """{name: a call of one kernel on a typical input}."""
    problem, rng = regions(8, 8, noise=0.15), np.random.default_rng(0)
    grid = Instance.scaled(problem.exchange.dense(), problem.boundary.dense(), 8, 8, {}, 200.0)
    costs, slots = grid.links[2], rng.permutation(64).astype(np.int32)
    twelve, square = costs[:12, :12].copy(), costs[:32, 32:].copy()
    free, groups, sharpness = np.zeros(64, np.int32), slots // 8, np.array([2**12, 2**14])
    hints = grid.kinds, grid.nearest, slots, np.full(8, 4, np.int32)
    tree, places = racks(8, 128).exchange.tree, rng.permutation(1024).astype(np.int32).reshape(8, 128)
    hosts, ones = np.arange(64, dtype=np.int32) // 8, np.ones((64, 63), np.int32)
    peers = np.argsort(costs, axis=1)[:, 1:]
    rings = np.take_along_axis(costs, peers, 1).astype(float), ones, ones, hosts[peers], hosts
    quotas = np.full(8, 8, np.int32), np.arange(1, 9, dtype=np.int32), 7
    return {
        "open-path DP, 12 stages": lambda: kernels.shortest_open_path(twelve, free[:12]),
        "bottleneck matching, 32 x 32": lambda: kernels.bottleneck_matching(square),
        "gains, 64 devices": lambda: kernels.move_gains(costs, KERNIGHAN_LIN, 8, groups, free),
        "cycles, cheapest link": lambda: kernels.cyclic_partition(costs, CHEAPEST_LINK, 8, groups, free),
        "cycles, Kernighan-Lin": lambda: kernels.cyclic_partition(costs, KERNIGHAN_LIN, 8, groups, free),
        "annealing, 1,000 moves": lambda: kernels.anneal_grid(*grid.arguments, *hints, sharpness, 16, 500, 0, 0),
        "least loads, 64 devices": lambda: kernels.least_loads(*rings, *quotas),
        "loads on a tree, 1,024 devices": lambda: kernels.tier_loads(*tree, places),
        "hops on a tree, 1,024 devices": lambda: kernels.tier_hops(*tree, places),
    }
