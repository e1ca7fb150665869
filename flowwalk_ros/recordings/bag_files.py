"""The messages in a bag's files, including what can be saved from one that was cut off."""

import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard
from mcap.reader import NonSeekingReader
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ..errors import InputError
from ..files import natural_order
from ..messages.bag_types import standard_types

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class _File:
    types: dict[str, str]  # by topic
    counts: Counter[str]
    read: Callable[[Collection[str]], Iterator[tuple[str, bytes]]]


def storage_files(path: Path) -> list[Path]:
    """A bag's files in order. `metadata.yaml` is not needed, since a power loss leaves none."""
    files = [file for file in (path.iterdir() if path.is_dir() else [path]) if not file.name.startswith(".")]
    stored = (file for file in files if re.search(r"\.(mcap|db3|bag)(\.zstd)?$", file.name) and file.is_file())
    return sorted(stored, key=natural_order)


def is_one_bag(folder: Path) -> bool:
    """The files of a split bag are NAME_0, NAME_1 and so on."""
    files = storage_files(folder)
    splits = [re.fullmatch(r"(.*)_(\d+)\.\D.*", file.name) for file in files]
    in_a_row = all(splits) and len({(split[1], int(split[2]) - n) for n, split in enumerate(splits) if split}) == 1
    return len(files) == 1 or bool(files and (in_a_row or (folder / "metadata.yaml").exists()))


class Bag(ExitStack):
    """Use it in a `with` block. What could not be read is appended to `losses`."""

    def __init__(self, path: Path, losses: list[str]):
        super().__init__()
        self._losses, paths = losses, storage_files(path)
        self._ros1 = paths[0].suffix == ".bag"
        self._store = get_typestore(Stores.EMPTY) if self._ros1 else standard_types()
        self._files = [(file, opened) for file in paths if (opened := self._open(file))]
        if not self._files:
            self.close()
            raise InputError(losses[-1])
        self.types = {topic: kind for _, file in self._files for topic, kind in file.types.items()}
        self.counts = sum((file.counts for _, file in self._files), Counter())

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
        damaged: Counter[str] = Counter()
        decode = self._store.deserialize_ros1 if self._ros1 else self._store.deserialize_cdr
        for path, file in self._files:
            for topic, data in self._until_damage(path, file.read(topics)):
                try:
                    if data[:4] == _ZSTD_MAGIC and not self._ros1:
                        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                    message = decode(data, self.types[topic])
                except Exception:  # generated parsers fail in many ways on bad bytes
                    damaged[topic] += 1
                else:
                    yield topic, message
        for topic, count in damaged.items():
            self._lose(f"{count} messages on {topic} could not be decoded")

    def _until_damage(self, path: Path, messages: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        try:
            yield from messages
        except Exception as error:
            self._lose(f"{path} is cut off or damaged ({error!r}): the messages after that point are lost")

    def _lose(self, text: str) -> None:
        if text not in self._losses:
            self._losses.append(text)

    def _open(self, path: Path) -> _File | None:
        try:
            if path.suffix == ".zstd":
                plain = Path(self.enter_context(tempfile.TemporaryDirectory()), path.stem)
                with zstandard.open(path) as packed, plain.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                path = plain
            if path.suffix == ".bag":
                return self._indexed(rosbag1.Reader(path))
            # SQLite keeps the last messages in a side file until a clean close, which rosbags does not read.
            if not Path(f"{path}-wal").exists():
                with suppress(Exception):
                    return self._indexed(rosbag2.Reader(path))
            return _salvage_mcap(path) if path.suffix == ".mcap" else self._salvage_sqlite(path)
        except Exception as error:
            self._lose(f"{path} cannot be read: {str(error) or type(error).__name__}")
            return None

    def _indexed(self, reader: Any) -> _File:
        self.enter_context(reader)
        counts: Counter[str] = Counter()
        for connection in reader.connections:
            counts[connection.topic] += connection.msgcount
            if connection.msgtype not in self._store.types and connection.msgdef.format.name == "MSG":
                with suppress(Exception):  # a definition that cannot be parsed matters only if its topic is read
                    defined = get_types_from_msg(connection.msgdef.data, connection.msgtype)
                    self._store.register({name: defined[name] for name in defined.keys() - self._store.types.keys()})

        def read(topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
            if wanted := [connection for connection in reader.connections if connection.topic in topics]:
                yield from ((connection.topic, data) for connection, _, data in reader.messages(wanted))

        return _File({connection.topic: connection.msgtype for connection in reader.connections}, counts, read)

    def _salvage_sqlite(self, path: Path) -> _File:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for part in (path, Path(f"{path}-wal")):  # recovery writes, so it works on a copy
            if part.exists():
                shutil.copyfile(part, folder / part.name)
        database = self.enter_context(closing(sqlite3.connect(folder / path.name, check_same_thread=False)))
        database.execute("PRAGMA writable_schema = ON")  # opens a file that is shorter than its header says
        rows = database.execute("SELECT id, name, type FROM topics").fetchall()
        names = {number: name for number, name, _ in rows}

        def read(topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
            for number, data in database.execute("SELECT topic_id, data FROM messages ORDER BY id"):
                if names.get(number) in topics:
                    yield names[number], data

        counts: Counter[str] = Counter()
        with suppress(sqlite3.DatabaseError):
            counts.update(topic for topic, _ in read(set(names.values())))
        if not counts:
            raise InputError("it is damaged before its first message; the sqlite3 tool's .recover may save more")
        return _File({name: kind for _, name, kind in rows}, counts, read)


def _salvage_mcap(path: Path) -> _File:
    """Reads from the start, since the index is at the end."""

    def records() -> Iterator[tuple[str, str, bytes]]:
        with path.open("rb") as stream:
            for schema, channel, message in NonSeekingReader(stream).iter_messages(log_time_order=False):
                yield channel.topic, schema.name if schema else "", message.data

    types: dict[str, str] = {}
    counts: Counter[str] = Counter()
    with suppress(Exception):
        for topic, kind, _ in records():
            types[topic] = kind
            counts[topic] += 1
    if not types:
        raise InputError("it is not an MCAP file, or ends before its first message")
    return _File(types, counts, lambda topics: ((topic, data) for topic, _, data in records() if topic in topics))
