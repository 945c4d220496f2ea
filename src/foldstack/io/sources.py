"""A table's place on disk, and its bytes with every layer of compression taken off."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from foldstack.core.errors import InputError

MAX_UNPACKED_BYTES = 32 * 2**30
# Real tables shrink 3 to 100 times. Small files are exempt: a constant sample submission shrinks far more.
MAX_EXPANSION = 500
EXEMPT_BYTES = 256 * 2**20
BLOCK_BYTES = 2**22
ENDINGS = re.compile(r"(?i)(\.(csv|tsv|tab|txt|parquet|pq))?(\.(gz|xz|bz2|zst|zip))*$")


@dataclass(frozen=True)
class Source:
    """A file, or a file inside one or more zips."""

    path: Path
    members: tuple[str, ...] = ()  # the way down through zips, outermost first

    @property
    def member(self) -> str | None:
        """Its path in the innermost zip."""
        return self.members[-1] if self.members else None

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @property
    def stem(self) -> str:
        """The name in lower case, without its format and compression."""
        return ENDINGS.sub("", self.name).lower()

    @property
    def n_layers(self) -> int:
        """How many layers of archive and compression lie around the table."""
        return len(self.members) + self.name[len(self.stem) :].count(".") - 1


def is_table(name: str) -> bool:
    endings = ENDINGS.search(name)
    return bool(endings and endings[1])


def unpack(source: Source, keep_zip: bool = False, limit: int = -1) -> bytes:
    """The table's bytes, or with `keep_zip` those of the zip that the source names. `limit` takes only the first."""
    with refusing_damage(source), ExitStack() as stack:
        file = stack.enter_context(source.path.open("rb"))
        size = source.path.stat().st_size
        _check_size(source, size, size)
        stream: Any = file
        layers = Path(source.name.lower()).suffixes
        is_compressed = source.name.lower().endswith((".zip", *DECOMPRESSORS))
        if not source.member and not is_compressed:
            return stream.read(limit)
        for member in source.members:
            stream = stack.enter_context(_open_member(source, stream, member, file))
        for layer in reversed(layers):
            if layer == ".zip" and not keep_zip:
                stream = stack.enter_context(_open_member(source, stream, None, file))
            elif layer in DECOMPRESSORS:
                stream = stack.enter_context(DECOMPRESSORS[layer](stream))
            else:
                break
        return stream.read(limit) if limit > 0 else _read_all(source, stream, file).getvalue()


@contextmanager
def refusing_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{source.path} does not exist. Check the path.") from None
    # zipfile raises RuntimeError for a password and NotImplementedError, its subclass, for Deflate64.
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{source.name} cannot be read ({error}). Download it again, or unpack it by hand.") from None


def _open_zstd(stream: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open, ".zst": _open_zstd}


def _open_member(source: Source, stream: Any, member: str | None, file: BinaryIO) -> Any:
    """The named member of a zip, or its only table."""
    # A zip is read from its end, and seeking in a compressed stream unpacks it again each time.
    archive = zipfile.ZipFile(stream if stream is file else _read_all(source, stream, file))
    if member is None:
        tables = [name for name in archive.namelist() if is_table(name) and not Path(name).name.startswith(".")]
        if len(tables) != 1:
            raise InputError(f"{source.name} holds {len(tables)} tables where one was expected. Unpack it by hand.")
        member = tables[0]
    entry = archive.getinfo(member)
    _check_size(source, entry.file_size, entry.compress_size)
    return archive.open(member)


def _read_all(source: Source, stream: Any, file: BinaryIO) -> io.BytesIO:
    content = io.BytesIO()
    while block := stream.read(BLOCK_BYTES):
        content.write(block)
        _check_size(source, content.tell(), file.tell())  # against what was read so far, to stop a bomb early
    return content


def _check_size(source: Source, size: int, packed: int) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(EXEMPT_BYTES, MAX_EXPANSION * packed))
    if size > limit:
        fix = "Use part of its rows" if limit == MAX_UNPACKED_BYTES else "If it is sound, unpack it by hand"
        raise InputError(
            f"{source.name} unpacks to more than {limit // 2**20:,} MiB. The limits are {MAX_UNPACKED_BYTES // 2**30} "
            f"GiB a file and {MAX_EXPANSION} times its packed size. {fix}."
        )
