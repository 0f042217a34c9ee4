"""Zips an agent's folder. The same files always give the same bytes, so an unchanged agent makes no new version."""

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

from innkeep.agents.archive import MAX_ENTRIES, MAX_ZIP_BYTES
from innkeep.agents.manifest import Manifest
from innkeep.errors import Invalid, TooLarge

# Secrets and local state. No ignore file brings these back.
_NEVER = GitIgnoreSpec.from_lines([".env", ".env.*", ".envrc", ".azure/", ".git", ".innkeep/", ".venv", "__pycache__/"])
_UNLESS_ASKED = GitIgnoreSpec.from_lines(
    ["node_modules/", ".*_cache/", ".hypothesis/", ".DS_Store", "*.swp", "*~", "/.agentignore", "/.gitignore"]
)
_SIGNS_OF_PRIVATE_FOLDERS = ("pyvenv.cfg", "innkeep.db")  # a virtual environment, a server's data


@dataclass(frozen=True)
class _IgnoreFile:
    folder: Path
    patterns: GitIgnoreSpec

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """True to leave it out, False to keep it, None if no pattern matches."""
        return self.patterns.check_file(path.relative_to(self.folder).as_posix() + "/" * is_folder).include


def pack(manifest: Manifest, destination: IO[bytes], note: Callable[[str], None]) -> int:
    """Write the zip, and return how many files it has."""
    count = 0
    with zipfile.ZipFile(destination, "w") as archive:
        for count, path in enumerate(files_to_pack(manifest, note), 1):
            entry = zipfile.ZipInfo(path.relative_to(manifest.source).as_posix())
            status = path.stat()
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, status.st_size
            entry.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
            with path.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)
            if count > MAX_ENTRIES or destination.tell() > MAX_ZIP_BYTES:
                raise TooLarge(
                    f"{manifest.source} passes {MAX_ZIP_BYTES >> 20} MB or {MAX_ENTRIES:,} files at {entry.filename}. "
                    "List what the agent does not need in .agentignore."
                )
    return count


def files_to_pack(manifest: Manifest, note: Callable[[str], None]) -> Iterator[Path]:
    source = manifest.source
    use_git = not (source / ".agentignore").exists()

    def walk(folder: Path, rules: Sequence[_IgnoreFile]) -> Iterator[Path]:
        rules = [*rules, *_read(folder, ".gitignore")] if use_git else rules
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir()
            if _is_private(path, is_folder):
                if path.name == ".env" and not is_folder:
                    note(f"{path.relative_to(source)} is not uploaded. Pass its values through `env` in azure.yaml.")
            elif use_git and manifest.bundled and path == source / "packages" and not path.is_symlink():
                yield from walk(path, [])  # git usually ignores installed packages, and the agent needs them
            elif _is_ignored(path, is_folder, rules):
                continue
            elif path.is_symlink() and not _is_link_to_code(path, source):
                note(f"{path.relative_to(source)} is a link, and is not uploaded. Replace it with a copy.")
            elif is_folder:
                yield from walk(path, rules)
            elif path.is_file():
                yield path

    own = _inherited_gitignores(source) if use_git else _read(source, ".agentignore")
    return walk(source, [_IgnoreFile(source, _UNLESS_ASKED), *own])


def _is_private(path: Path, is_folder: bool) -> bool:
    if _NEVER.match_file(path.name.lower() + "/" * is_folder):
        return True
    return is_folder and any(os.path.lexists(path / sign) for sign in _SIGNS_OF_PRIVATE_FOLDERS)


def _is_ignored(path: Path, is_folder: bool, rules: Sequence[_IgnoreFile]) -> bool:
    verdicts = (rule.verdict(path, is_folder) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _is_link_to_code(link: Path, source: Path) -> bool:
    if not link.is_file() or not (target := link.resolve()).is_relative_to(source):
        return False
    inside = (path for path in (target, *target.parents) if source in path.parents)
    return not any(_is_private(path, path != target) for path in inside)


def _inherited_gitignores(source: Path) -> list[_IgnoreFile]:
    """Those of the repository around the folder, unless they ignore the folder itself."""
    rules: list[_IgnoreFile] = []
    for folder in (source, *source.parents):
        rules = [*_read(folder, ".gitignore"), *rules] if folder != source else rules
        if (folder / ".git").exists():
            return [] if _is_ignored(source, True, rules) else rules
    return []


def _read(folder: Path, name: str) -> list[_IgnoreFile]:
    path = folder / name
    if not path.is_file():
        return []
    try:
        return [_IgnoreFile(folder, GitIgnoreSpec.from_lines(path.read_text("utf-8-sig").splitlines()))]
    except ValueError as error:
        raise Invalid(f"{path} must be UTF-8 text with one pattern a line. Correct it: {error}") from None
