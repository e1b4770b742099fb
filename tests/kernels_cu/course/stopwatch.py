"""A rig on the GPU or the emulator, whose clock needs no GPU."""

from kernels_cu.course import Machine


class Stopwatch:
    """Says that the n-th call took n microseconds."""

    def __init__(self):
        machine = Machine()
        self.xp, self.device, self.calls = machine.array_module, machine.device, 0

    def versions(self):
        return {}

    def microseconds(self, function):
        function()
        self.calls += 1
        return float(self.calls)
