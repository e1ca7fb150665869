"""Stand-in for message_filters. Like the real one, a full queue drops its earliest stamp."""


class SimpleFilter:
    def __init__(self):
        self._listeners = []

    def registerCallback(self, listener, *extra):
        self._listeners.append((listener, extra))

    def signalMessage(self, *messages):
        for listener, extra in self._listeners:
            listener(*messages, *extra)


class ApproximateTimeSynchronizer(SimpleFilter):
    def __init__(self, filters, queue_size, slop):
        super().__init__()
        self.queues, self._size, self._slop = [{}, {}], queue_size, slop * 1e9
        for side, source in enumerate(filters):
            source.registerCallback(self._add, side)

    def _add(self, message, side):
        own, other = self.queues[side], self.queues[1 - side]
        stamp = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
        own[stamp] = message
        if len(own) > self._size:
            del own[min(own)]
        nearest = min(other, key=lambda when: abs(when - stamp), default=None)
        if stamp in own and nearest is not None and abs(nearest - stamp) < self._slop:
            self.signalMessage(*(own.pop(stamp), other.pop(nearest))[:: -1 if side else 1])
