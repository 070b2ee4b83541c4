"""The command keeps its compiled programs, so that a second run need not compile them again."""

import os
import re
import stat
from pathlib import Path

import platformdirs

_MOST_BYTES = 2**28
_DAMAGED = re.compile(
    r"Error reading persistent compilation cache entry for '(?P<program>[\w.-]+)'"
    r"|Error writing persistent compilation cache entry .*[/\\](?P<key>[\w.-]+)-atime'"
)


def keep_compiled_programs() -> None:
    """In a folder that only this user can write to, since JAX runs what it finds there.

    JAX reads these settings when it is imported. A folder that the user has set is kept.
    """
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("jaxvq", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        about = folder.stat()
    except OSError:
        return
    is_shared = os.name == "posix" and (
        about.st_uid != os.getuid() or about.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    )
    if not is_shared and os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))


def mend_cache(warning: str) -> bool:
    """If JAX warns of a damaged entry, remove it, since JAX writes over none. Whether it did.

    JAX then compiles the program and stores it again. For an entry that it cannot read it names
    only the program, so the entries for other shapes of that program go too. An entry whose
    writing was cut short has no "atime" file, and would make every later write fail.
    """
    found = _DAMAGED.match(warning)
    if found is None or (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")) is None:
        return False
    entries = list(Path(folder).glob(f"{found['key'] or found['program'] + '-*'}-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
