"""A video of results."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av

from ..files import atomic
from ..perception.result import Result
from .dashboard import draw_dashboard


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[Result], None]]:
    """H.264, which browsers play. Each frame lasts as long as it did in the recording."""
    with ExitStack() as stack:
        container = stack.enter_context(av.open(str(stack.enter_context(atomic(path))), "w", format="mp4"))
        stream = container.add_stream("libx264", rate=1000, options={"crf": "20", "preset": "veryfast", "bf": "0"})
        milliseconds = -1

        def add(result: Result) -> None:
            nonlocal milliseconds
            board = draw_dashboard(result)
            if milliseconds < 0:
                codec = stream.codec_context
                codec.height, codec.width, codec.pix_fmt = len(board), board.shape[1], "yuv420p"
            frame = av.VideoFrame.from_ndarray(board, "rgb24")
            frame.pts = milliseconds = (
                0 if milliseconds < 0 else milliseconds + max(round((result.interval or 0.1) * 1000), 1)
            )
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode(None))
