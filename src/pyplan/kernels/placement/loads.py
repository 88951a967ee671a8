"""The least load of a device whose stage may hold only a share of each cluster. placement/bound.py says why."""

import numpy as np

from pyplan.kernels.arrays import Floats, Int32s


def least_loads(
    seconds: Floats,
    counts: Int32s,
    reach: Int32s,
    cluster: Int32s,
    own: Int32s,
    sizes: Int32s,
    lengths: Int32s,
    peers: int,
) -> Floats:
    """Lengths x devices: the cost of the cheapest `peers`, at most `size // length` from a cluster, or infinity.

    A row of the first four arrays is one device's peers in *rings* of one cost, cheapest first. A ring of `counts`
    devices begins in `cluster`. If that is -1, it surrounds the device, and with all inside it holds `reach`. The
    device itself counts towards its `own` cluster. `lengths` ascend.
    """
    loads = np.zeros((len(lengths), len(own)))
    seen = np.zeros(len(sizes), np.int64)
    for device in range(len(own)):
        missing, filled = np.full(len(lengths), peers, np.int64), 0
        seen[own[device]] = 1
        for ring in range(seconds.shape[1]):
            if filled == len(lengths):
                break
            count, home = int(counts[device, ring]), int(cluster[device, ring])
            if home < 0 and reach[device, ring] <= sizes[own[device]]:
                home = int(own[device])
            size, ahead = count, 0  # A ring that is not within one cluster is several whole ones, with one quota.
            if home >= 0 and (home == own[device] or count <= sizes[home]):
                size, ahead = int(sizes[home]), int(seen[home])
                seen[home] += count
            for index in range(filled, len(lengths)):
                if count == 0 or size < (ahead + 1) * int(lengths[index]):
                    break
                taken = min(size // int(lengths[index]) - ahead, count, int(missing[index]))
                loads[index, device] += taken * seconds[device, ring]
                missing[index] -= taken
            while filled < len(lengths) and missing[filled] == 0:
                filled += 1
        for index in range(len(lengths)):
            if missing[index] > 0 or sizes[own[device]] < lengths[index]:
                loads[index, device] = np.inf
        for ring in range(seconds.shape[1]):
            seen[max(cluster[device, ring], 0)] = 0
        seen[own[device]] = 0
    return loads
