"""An agent's code zip: what is accepted, and how it becomes a folder."""

import io
import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from innkeep.errors import Invalid, TooLarge
from innkeep.sandbox.interface import CODE

MAX_ZIP_BYTES = 250 * 2**20
MAX_EXPANDED_BYTES = 2 * 2**30
MAX_ENTRIES = 100_000
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
MAX_DEPTH = 64

_MAX_INDEX_BYTES = 200 * MAX_ENTRIES
_CHUNK_BYTES = 2**20
_ENCRYPTED = 0x1
_LITTER = {"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)
_SMALLER = "Leave out virtual environments and data, and list dependencies in requirements.txt."


def check_archive(zip_path: Path, entry_point: Sequence[str]) -> None:
    """Refuse a zip that cannot be unpacked or started, reading only its index."""
    with _opened(zip_path) as archive:
        files = [path for path, entry in _contents(archive).items() if not _is_folder(entry)]
    script = _script(entry_point)
    if script is None or script in files:
        return
    alike = [path for path in files if path.name.casefold() == script.name.casefold()]
    cure = f"Did you mean {str(alike[0])!r}?" if alike else "Add the file, or change entry_point."
    raise Invalid(f"The entry point runs {str(script)!r}, which is not in the zip. {cure}", param="entry_point")


def unpack(zip_path: Path, destination: Path) -> None:
    """Write the zip's files, world-readable, into a new folder. A wrapper folder is left out."""
    with _opened(zip_path) as archive:
        contents = _contents(archive)
        destination.mkdir(parents=True, exist_ok=True)
        for folder in sorted({PurePosixPath(), *_folders(contents)}):
            (destination / folder).mkdir(exist_ok=True)
            (destination / folder).chmod(0o755)
        for path, entry in contents.items():
            if _is_folder(entry):
                continue
            # zipfile stops at the size in the index and then checks the CRC, so the limits hold for real bytes.
            with archive.open(entry) as source, (destination / path).open("xb") as target:
                chunk = source.read(_CHUNK_BYTES)
                # Zips made on Windows carry no modes.
                executable = _mode(entry) & 0o111 or chunk.startswith((b"#!", b"\x7fELF"))
                os.fchmod(target.fileno(), 0o755 if executable else 0o644)
                while chunk:
                    target.write(chunk)
                    chunk = source.read(_CHUNK_BYTES)


class _ZipSource(io.FileIO):
    """zipfile loads the whole index with one read, before entries can be counted. This bounds that read."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_INDEX_BYTES:
            raise _too_many_entries()
        return super().read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_SET and not 0 <= offset <= MAX_ZIP_BYTES:
            raise zipfile.BadZipFile("an offset points outside the file")
        return super().seek(offset, whence)


@contextmanager
def _opened(zip_path: Path) -> Iterator[zipfile.ZipFile]:
    if zip_path.stat().st_size > MAX_ZIP_BYTES:
        raise TooLarge(f"The code zip is larger than {MAX_ZIP_BYTES >> 20} MB. {_SMALLER}", param="code")
    try:
        with _ZipSource(zip_path) as source, zipfile.ZipFile(source, metadata_encoding="utf-8") as archive:
            yield archive
    except UnicodeDecodeError as error:
        raise _invalid(f"The name {error.object!r} in the zip is not UTF-8. Rename it, or zip with UTF-8.") from None
    except _DAMAGE as error:
        raise _invalid(f"The code is not a zip, or is damaged ({error}). Zip the agent's folder again.") from None


def _contents(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Every entry, checked, by where it belongs in the agent's folder."""
    entries = archive.infolist()
    if len(entries) > MAX_ENTRIES:
        raise _too_many_entries()
    if sum(entry.file_size for entry in entries) > MAX_EXPANDED_BYTES:
        raise TooLarge(f"The code zip expands to more than {MAX_EXPANDED_BYTES >> 30} GB. {_SMALLER}", param="code")

    contents: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for entry in entries:
        path = _path(entry)
        if not path.parts or _LITTER.intersection(path.parts):
            continue
        _check_kind(entry)
        if path in contents and not (_is_folder(entry) and _is_folder(contents[path])):
            raise _invalid(f"The zip holds {str(path)!r} twice. Make a new zip instead of adding to an old one.")
        contents[path] = entry

    files = {path for path, entry in contents.items() if not _is_folder(entry)}
    if not files:
        raise _invalid("The zip holds no files. Zip the folder that has the agent's code.")
    if both := files & _folders(contents):
        raise _invalid(f"The zip holds {str(min(both))!r} as a file and as a folder. Rename one of them.")
    wrapper = PurePosixPath(posixpath.commonpath([path.parent for path in files]))
    return {path.relative_to(wrapper): entry for path, entry in contents.items() if path.is_relative_to(wrapper)}


def _path(entry: zipfile.ZipInfo) -> PurePosixPath:
    name = entry.filename.replace("\\", "/")
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", name):
        raise _invalid(f"The zip entry {name[:200]!r} leaves the agent's folder. Zip from inside that folder.")
    if (
        len(name.encode()) > MAX_PATH_BYTES
        or len(path.parts) > MAX_DEPTH
        or any(len(part.encode()) > MAX_NAME_BYTES for part in path.parts)
    ):
        raise _invalid(
            f"The zip entry {name[:200]!r} is too long. Keep a name to {MAX_NAME_BYTES} bytes, "
            f"and a path to {MAX_PATH_BYTES} bytes and {MAX_DEPTH} levels."
        )
    return path


def _check_kind(entry: zipfile.ZipInfo) -> None:
    name = entry.filename
    if entry.flag_bits & _ENCRYPTED:
        raise _invalid(f"The zip entry {name!r} is encrypted. Zip the folder without a password.")
    # A pipe is how some tools mark an entry that they read from a stream.
    if stat.S_IFMT(_mode(entry)) not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFIFO):
        raise _invalid(f"The zip entry {name!r} is a link or a device. Replace it with a file, or leave it out.")
    # The other methods are expanded in memory without a bound.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _invalid(f"The zip entry {name!r} uses an unusual compression method. Zip with Deflate, the default.")


def _folders(contents: dict[PurePosixPath, zipfile.ZipInfo]) -> set[PurePosixPath]:
    folders: set[PurePosixPath] = set()
    for path, entry in contents.items():
        folder = path if _is_folder(entry) else path.parent
        while folder not in folders:
            folders.add(folder)
            folder = folder.parent
        if len(folders) > MAX_ENTRIES:
            raise _too_many_entries()
    return folders


def _script(entry_point: Sequence[str]) -> PurePosixPath | None:
    """The file of the zip that the command runs, where that can be told."""
    for word in entry_point:
        if word in ("-m", "-c"):
            return None
        if word.endswith((".py", ".sh")):
            path = PurePosixPath(CODE, word)
            return path.relative_to(CODE) if path.is_relative_to(CODE) else None
        if not re.fullmatch(r"-.*|(.*/)?(python[\d.]*|sh|bash)", word):
            return None
    return None


def _mode(entry: zipfile.ZipInfo) -> int:
    return entry.external_attr >> 16


def _is_folder(entry: zipfile.ZipInfo) -> bool:
    return entry.filename.endswith(("/", "\\")) or stat.S_ISDIR(_mode(entry))


def _invalid(message: str) -> Invalid:
    return Invalid(message, param="code")


def _too_many_entries() -> TooLarge:
    return TooLarge(f"The code zip has more than {MAX_ENTRIES:,} entries. {_SMALLER}", param="code")
