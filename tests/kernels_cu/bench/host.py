"""A rig for the emulator, whose clock is a script, and small problems to run on it."""

import numpy as np

from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.devices import Device


class HostRig:
    xp = np

    def __init__(self, times=(), name="emulator", memory_bytes=2**34):
        self.device = Device(name, "sm_80", 2, memory_bytes)
        self._times = iter(times)

    def versions(self):
        return {"cupy": "none"}

    def microseconds(self, function):
        function()
        time = next(self._times, 10.0)
        if isinstance(time, BaseException):
            raise time
        return time

    one_call_microseconds = microseconds

    def host_microseconds(self, function):
        function()
        return 20.0

    def first_call_seconds(self):
        return 1.5

    def extra_bytes(self, function):
        return 512

    def release(self):
        pass


def small(op="forward", dtype="float32", suite="small"):
    return Case(suite, "clip", op, dtype, (2, 4, 4, 6, 8), (4, 1, 3, 3, 3), {"padding": 1, "groups": 4})
