"""Outputs that are written whole or not at all, and never over an input or an earlier run."""

import errno
import itertools
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from moe.errors import InputError
from moe.temporary_files import create_temporary_directory

PathLike = str | os.PathLike[str]
# What is told each line of progress.
Say = Callable[[str], object]

MAKE_ROOM = "make room and run the command again."

_ACL_ATTRIBUTE = "system.posix_acl_access"
_RUN_FOLDER = re.compile(r"\d{8}-\d{6}")
_reported: set[tuple[str, Path]] = set()
_reporting = threading.Lock()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the extension of `path`, and rename it to `path` on success.

    It is in a private subdirectory of `path.parent`. A replaced file keeps its permissions.
    """
    path = Path(path).resolve()
    with create_temporary_directory(path.parent) as directory:
        # The leading dot hides an incomplete file from recursive globs.
        temporary_path = directory / f".{path.name}"
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if path.is_file():
            _copy_permissions(path, temporary_path)
        temporary_path.replace(path)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, and the group, owner and POSIX ACL as far as the system permits."""
    status = source.stat()
    mode = status.st_mode & 0o777
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(destination, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if destination.stat().st_gid != status.st_gid:
        # A different group gets no more access than other users had.
        mode &= ~0o070 | (mode & 0o007) << 3
    # FAT and some network file systems have no modes, and refuse chmod.
    with suppress(OSError):
        destination.chmod(mode)


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def save_or_rescue(
    save: Callable[[Path], None], out: Path, expendable: Sequence[Path], remedy: str = MAKE_ROOM
) -> None:
    """Call `save(out)`. If that fails, keep what was trained elsewhere, and say where.

    Args:
        expendable: the run's own logs and checkpoints, which give up their room on a full disk.
        remedy: what else the user can do, as a clause that begins with a verb.
    """
    try:
        return save(out)
    except (OSError, InputError) as error:
        failure = error
    # The copy comes first: another program may take the room that is made below.
    copy = _save_copy(save, out.name)
    if is_full(failure):
        with suppress(OSError, InputError), _setting_aside(expendable):
            save(out)
            return shutil.rmtree(copy.parent) if copy else None
    reason = getattr(failure, "strerror", None) or failure
    kept = f"What was trained is in {copy}. Move it from there, or" if copy else "Please"
    raise InputError(f"Cannot save {out} ({reason}). {kept} {remedy}") from failure


def _save_copy(save: Callable[[Path], None], name: str) -> Path | None:
    """Save in the system's temporary folder, if that has room."""
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(prefix="moe-"))
        save(folder / (name or "results"))
    except (OSError, InputError):
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return None
    return folder / (name or "results")


@contextmanager
def _setting_aside(folders: Sequence[Path]) -> Iterator[None]:
    """Hold the folders' files in memory while the block runs, then put back those that fit."""
    contents = {}
    try:
        for path in [path for folder in folders for path in folder.rglob("[!.]*")]:
            if path.is_file():
                contents[path] = path.read_bytes()
                path.unlink()
        yield
    finally:
        for path, content in contents.items():
            with suppress(OSError):
                write_bytes(path, content)


def writable_folder(folder: PathLike) -> Path:
    """Create the folder and prove that it may be written in.

    A full disk is left to whoever writes there: logs and checkpoints stop, and the work goes on.
    """
    try:
        return _prove_writable(Path(folder))
    except InputError as error:
        if not is_full(error.__cause__):
            raise
    return Path(folder)


def _prove_writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder} ({error.strerror}). Choose another folder."
        ) from error
    return folder


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse, before the work starts, a file that cannot or must not be written."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name a file to write.")
    check_not_input(path, inputs)
    _prove_writable(path.parent)
    return path


def is_model_name(path: Path) -> bool:
    return path.suffix == ".keras"


def check_model_name(path: Path) -> None:
    if not is_model_name(path):
        raise InputError(f"A model's name must end in .keras, which {path} does not.")


def flags_file(out: Path) -> Path:
    """Where the flags of the run that wrote this file are kept."""
    return out.with_name(f"{out.name}.run.toml")


def check_not_input(path: Path, inputs: Iterable[PathLike]) -> None:
    if is_among(path, inputs):
        raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")


def is_among(path: Path, others: Iterable[PathLike]) -> bool:
    """Whether the file exists, and is one of the others under any of its names."""
    return path.is_file() and any(os.path.exists(name) and path.samefile(name) for name in others)


def new_run_folder(parent: PathLike, name: str = "") -> Path:
    """A folder that no other run has, named after the time."""
    stem = "-".join(filter(None, [time.strftime("%Y%m%d-%H%M%S"), file_name(name)]))
    parent = writable_folder(parent)
    for attempt in itertools.count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            # A full disk may have kept the parent from being made.
            if not is_full(error) and parent.exists():
                raise
        break
    return folder


def output_folder(given: PathLike | None, name: str) -> Path:
    """The folder that was asked for, or else a new one in ./results."""
    return _prove_writable(new_run_folder("results", name) if given is None else Path(given))


@contextmanager
def lock_folder(folder: Path) -> Iterator[bool]:
    """Hold the folder while the block runs, or give False if another run holds it.

    The lock ends with its process, even after a kill. Where the system has no locks, or the disk
    no room for one, the folder counts as free.
    """
    path, free = folder / ".lock", True
    with ExitStack() as stack:
        try:
            import fcntl

            fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (ImportError, OSError) as error:
            free = not isinstance(error, BlockingIOError)
        try:
            yield free
        finally:
            if free:
                with suppress(OSError):
                    path.unlink()


def file_name(text: str) -> str:
    """The text as one harmless part of a path."""
    return "".join(c if c.isalnum() or c in "_-" else "-" for c in text)[:60]


def is_full(error: BaseException | None) -> bool:
    """Whether a disk, a quota or a limit on a file's size caused the error."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def report_stopped(activity: str, folder: Path, error: OSError) -> None:
    """Say that something which the work can do without has stopped, once for a whole run."""
    run = next((path for path in (folder, *folder.parents) if _RUN_FOLDER.match(path.name)), folder)
    with _reporting:
        if (activity, run.absolute()) in _reported:
            return
        _reported.add((activity, run.absolute()))
    reason = error.strerror or error
    warn(f"{activity} stopped: cannot write in {run} ({reason}). The rest of the work goes on.")


def warn(line: str) -> None:
    """Write a line to standard error, which may lie on the full disk too."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
