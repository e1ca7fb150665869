"""Time between frames, and which earlier frames are worth their place in a ring on the device."""

import math


class Clock:
    """Stamps are integer nanoseconds. Only differences go on to the device, whose floats could not hold a stamp."""

    def __init__(self) -> None:
        self._last_ns: int | None = None

    def advance(self, stamp_ns: int, max_gap: float) -> tuple[float | None, str | None]:
        """Seconds since the previous frame, if motion can be measured from that one; and otherwise why not."""
        last_ns, self._last_ns = self._last_ns, stamp_ns
        if last_ns is None:
            return None, None
        interval = (stamp_ns - last_ns) / 1e9
        if 0 < interval <= max_gap:
            return interval, None
        return None, f"time jumped by {interval:+.3f} s" if interval else "two frames have the same stamp"


class Ring:
    """Gives each frame one of `slots`. The previous frame always keeps its own.

    Older ones keep theirs for `span` seconds, and only if they are `spacing` seconds apart, so that a fast camera needs
    no more memory than a slow one.
    """

    def __init__(self, slots: int, span: float = math.inf, spacing: float = 0):
        self._slots, self._span_ns, self._spacing_ns = slots, span * 1e9, spacing * 1e9
        self._frames: list[tuple[int, int]] = []  # stamp and slot, newest first

    def advance(self, stamp_ns: int) -> tuple[list[int], list[float]]:
        """The slots in use and their ages in seconds, beginning with this frame's."""
        frames = self._frames
        if len(frames) > 2 and frames[1][0] - frames[2][0] < self._spacing_ns:
            del frames[1]
        while len(frames) >= self._slots or (len(frames) > 1 and stamp_ns - frames[-1][0] >= self._span_ns):
            frames.pop()
        frames.insert(0, (stamp_ns, min(set(range(len(frames) + 1)).difference(slot for _, slot in frames))))
        return [slot for _, slot in frames], [(stamp_ns - then) / 1e9 for then, _ in frames]

    def forget(self, keep: int = 0) -> None:
        """Free all slots but the `keep` newest."""
        del self._frames[keep:]
