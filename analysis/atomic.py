"""Replace a file in one step, so that no reader ever sees half of it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cacheprobe.analysis.errors import CacheprobeError


@contextmanager
def replacing(path: Path, *, make_folder: bool = False) -> Iterator[IO[bytes]]:
    target = path.resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.draft"
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay
            with path.open("wb") as file:
                yield file
            return
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        draft.replace(target)
    except OSError as error:
        raise CacheprobeError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
