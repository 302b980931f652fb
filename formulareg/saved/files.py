"""The file around a model: its version and checksum, written whole or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from formulareg.errors import DataError

FORMAT, VERSION = "formulareg-model", 2


def _text(model: Any) -> str:
    return json.dumps(model, sort_keys=True, separators=(",", ":"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(path: str | os.PathLike[str], model: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that the old file is whole until the new is."""
    target, body = Path(path).expanduser().resolve(), _text(model)
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise DataError(
            f"Cannot save to {str(path)!r}. Give a file's path in a folder that exists."
        )
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    head = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _digest(body)})
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines([head[:-1], ',\n"model": ', body, "}\n"])
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[int, dict[str, Any]]:
    """The version and the model, once the file is known to be ours, whole and not too new."""
    name = repr(str(path))
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DataError(f"Cannot open {name}: {error.strerror}. Check the path.") from error
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if FORMAT.encode() in content[:100]:
            raise DataError(f"{name} is truncated or damaged. Save the model again.") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a saved formulareg model. Make one with result.save().")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{name} has format version {version}, which is newer than this formulareg reads "
            f"({VERSION}). Upgrade formulareg."
        )
    whole = document.get("sha256") == _digest(_text(document.get("model")))
    if not (whole and isinstance(version, int) and version > 0):
        raise DataError(f"{name} was edited or damaged, so it is refused. Save the model again.")
    return version, document["model"]
