"""Several threads on one tile, for networks so wide that a single sample is worth sharing.

Every thread of a team runs the whole kernel, on the same scratch memory. The kernel is a series of
*phases*, and each phase has one *part* for each thread. A thread takes its own part, and then any
part that nobody has taken yet, and waits until all parts are finished. So it waits only for work
that has begun, and a thread that starts late or never cannot block the others.
"""

from collections.abc import Iterator

from kiii_torch.backends.cpu.layout import COUNTER_STRIDE, Job
from kiii_torch.backends.cpu.simd import INT, Array, Operand, Value, loop, minimum, wait, when


def running(job: Job) -> Value:
    """Whether the job has not been cancelled."""
    return Array(job.flags, INT).poll().equals(0)


class Alone:
    """A thread that has a tile to itself. Its phases compile to nothing."""

    def phase(self) -> Iterator[None]:
        """``for _ in team.phase()`` runs its body once for each part, and then waits for all."""
        yield

    def once(self) -> Iterator[None]:
        """Within a phase, ``for _ in team.once()`` runs its body in the first part only."""
        yield

    def serial(self) -> Iterator[None]:
        """A phase in which one thread does everything."""
        yield

    def share(self, count: Value, unit: int = 1) -> tuple[Operand, Value]:
        """The start and the end of this part's share of `count` items, in multiples of `unit`."""
        return 0, count


class Team(Alone):
    """A thread that shares its tiles. The counters hold the parts done, and each part's phase."""

    def __init__(self, job: Job) -> None:
        self._job, self._counters = job, Array(job.flags, INT) + COUNTER_STRIDE
        self._phase = Array.local(INT)
        self._phase[0] = 0
        self._part: Value | None = None

    def phase(self) -> Iterator[None]:
        job, phase = self._job, self._phase[0]
        for offset in loop(job.team):
            self._part = (job.thread + offset) % job.team
            with when((self._counters + (self._part + 1) * COUNTER_STRIDE).claim(phase)):
                yield
                self._counters.increment()
        self._part, self._phase[0] = None, phase + 1
        wait(lambda: (self._counters.poll() < (phase + 1) * job.team) & running(job))

    def once(self) -> Iterator[None]:
        part, self._part = self._part, None
        if part is None:
            yield
            return
        with when(part.equals(0)):
            yield
        self._part = part

    def serial(self) -> Iterator[None]:
        for _ in self.phase():
            yield from self.once()

    def share(self, count: Value, unit: int = 1) -> tuple[Operand, Value]:
        if self._part is None:
            return 0, count
        units = (count + (unit - 1)) // unit
        start, stop = (units * (self._part + i) // self._job.team * unit for i in (0, 1))
        return start, minimum(stop, count)
