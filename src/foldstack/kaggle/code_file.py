"""The kernel's one code file: the competitor's files as plain text, then the library, which fits only compressed."""

import base64
import bz2
import json
import re
from dataclasses import asdict
from pathlib import Path

from foldstack.core.errors import InputError
from foldstack.core.folder import FIRST_STAGE, LAST_STAGE, PACKAGE, Folder
from foldstack.kaggle.runtime import KernelConfig

MAX_BYTES = 900_000  # bytes; Kaggle's limit is reported as about 1 MB
# Kaggle's, Hugging Face's and GitHub's tokens, and Kaggle's older key where it is assigned.
CREDENTIAL = re.compile(r"\b(KGAT|hf|ghp)_[A-Za-z0-9]{30,}|(?i:kaggle_key|[\"']key[\"'])\W{1,8}[0-9a-f]{32}\b")
# What would end a triple-quoted string, or not come out of one as it went in.
UNQUOTABLE = re.compile(r"[\\\r\x00\udc80-\udcff]|'(?=''|\Z)")

# `push` tells by this line that a kernel on Kaggle is ours, so it must never change.
FIRST_LINE = '"""A stack of models over shared folds, exported by foldstack.'
OPENING = '''{first_line}

A kernel is one file, so this one holds a folder: the settings and the numbered scripts come first, then
the library that they call. The last lines write the folder out and run it.
"""

import base64
import bz2
import json
import sys
import tempfile
from pathlib import Path

CONFIG = {config}
FILES = {{}}
'''

CLOSING = """
# The library's source, compressed to leave room for the code above.
FILES |= json.loads(bz2.decompress(base64.b64decode('''
{library}''')))

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, CONFIG["competition"])  # the report takes its title from the folder
        for name, text in FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode(errors="surrogateescape"))
        sys.path.insert(0, str(root / "src"))
        from foldstack.kaggle.runtime import KernelConfig, run_kernel

        run_kernel(root, KernelConfig(**CONFIG))
"""


def code_file(folder: Folder, config: KernelConfig) -> bytes:
    """The content of kernel.py."""
    own = _read_texts(_own_files(folder))
    library = _read_texts(_files_under(PACKAGE, "*", prefix="src/foldstack", skip="template"))
    _check_no_credentials(own)
    compressed = bz2.compress(json.dumps(library).encode())
    opening = OPENING.format(first_line=FIRST_LINE, config=asdict(config))
    own_text = "".join(f"\n# {'=' * 100}\nFILES[{name!r}] = {quoted(text)}\n" for name, text in own.items())
    closing = CLOSING.format(library=base64.encodebytes(compressed).decode())
    code = f"{opening}{own_text}{closing}".encode()
    if len(code) > MAX_BYTES:
        largest = max(own, key=lambda name: len(own[name]))
        raise InputError(f"The kernel has {len(code):,} bytes, and {MAX_BYTES:,} is the most. Shorten {largest}.")
    return code


def _check_no_credentials(files: dict[str, str]) -> None:
    for name, text in files.items():
        if found := CREDENTIAL.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"{name}, line {line}, looks like a credential. Read it from the environment instead.")


def quoted(text: str) -> str:
    """A Python literal that keeps the text's own lines."""
    escaped = UNQUOTABLE.sub(lambda found: "\\'" if found[0] == "'" else ascii(found[0])[1:-1], text)
    return f"'''\\\n{escaped}'''"


def _own_files(folder: Folder) -> dict[str, Path]:
    """Only settings and code travel: any other file in src/ could be data or a secret."""
    settings = {folder.settings.name: folder.settings} if folder.settings.exists() else {}
    scripts = [folder.features_file, folder.script(FIRST_STAGE), *folder.scripts().values(), folder.script(LAST_STAGE)]
    modules = _files_under(folder.src, "*.py", prefix="src", skip="foldstack")
    return settings | {f"src/{path.name}": path for path in scripts if path} | modules


def _files_under(directory: Path, pattern: str, prefix: str, skip: str) -> dict[str, Path]:
    """By their names in the kernel's folder, without hidden files and the subfolder `skip`."""
    files = {}
    for path in sorted(directory.rglob(pattern)):
        parts = path.relative_to(directory).parts
        is_hidden = any(part.startswith((".", "__pycache__")) for part in parts)
        if path.is_file() and parts[0] != skip and not is_hidden:
            files["/".join([prefix, *parts])] = path
    return files


def _read_texts(files: dict[str, Path]) -> dict[str, str]:
    return {name: path.read_bytes().decode(errors="surrogateescape") for name, path in files.items()}
