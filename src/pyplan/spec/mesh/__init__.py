"""Device meshes as AReaL has them: runs of a cluster's devices, the ways to split one, and a call placed on one."""

from pyplan.spec.mesh.allocation import Allocation
from pyplan.spec.mesh.device_mesh import MIN_DEVICES, DeviceMesh
from pyplan.spec.mesh.strategy import ParallelStrategy

__all__ = ["MIN_DEVICES", "Allocation", "DeviceMesh", "ParallelStrategy"]
