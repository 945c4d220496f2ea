"""The competitor's own objects, which have no other stored form than a pickle.

Loading a pickle can execute anything. So each carries a signature that holds only in the folder that wrote it, and
only `predict` loads one without it.
"""

import pickle
import sysconfig
from pathlib import Path
from typing import Any

import cloudpickle

from foldstack.core import serialization
from foldstack.core.files import bytes_digest, digest, stamp
from foldstack.core.folder import Folder


def sign(folder: Folder, message: str) -> str:
    """Differs in any copy of the folder, since a copied file gets a new inode and change time."""
    origin = folder.oof / ".origin"
    if not origin.exists():
        origin.parent.mkdir(parents=True, exist_ok=True)
        origin.touch()
    return digest(stamp(origin), origin.stat().st_ino, message)


def write_pickle(folder: Folder, path: Path, value: object) -> None:
    content = cloudpickle.dumps(value)
    serialization.dump((sysconfig.get_python_version(), sign(folder, bytes_digest(content)), content), path)


def read_pickle(folder: Folder, path: Path, from_anywhere: bool) -> Any | None:
    """None if it is not there, may not be loaded, or does not load with the libraries here."""
    try:
        python, signature, content = serialization.load(path)
        if python != sysconfig.get_python_version():  # another Python's bytecode can crash this one
            return None
        if from_anywhere or signature == sign(folder, bytes_digest(content)):
            return pickle.loads(content)
    except Exception:
        return None
    return None
