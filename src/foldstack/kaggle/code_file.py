"""The kernel's one code file: the competitor's files, then the library, all as text that a reader can follow."""

import base64
import json
import lzma
import re
from dataclasses import asdict
from pathlib import Path

from foldstack.core.errors import InputError
from foldstack.core.folder import PACKAGE, Folder
from foldstack.core.scripts import FIRST_STAGE, LAST_STAGE, numbered_scripts, stage_script
from foldstack.kaggle.runtime import Job
from foldstack.store.sources import features_file

LARGEST = 900_000  # bytes; Kaggle's limit is reported as about 1 MB
# Kaggle's, Hugging Face's and GitHub's tokens, and Kaggle's older key where it is assigned.
CREDENTIAL = re.compile(r"\b(KGAT|hf|ghp)_[A-Za-z0-9]{30,}|(?i:kaggle_key|[\"']key[\"'])\W{1,8}[0-9a-f]{32}\b")
# What would end a triple-quoted string, or not come out of one as it went in.
UNQUOTABLE = re.compile(r"[\\\r\x00\udc80-\udcff]|'(?=''|\Z)")

OPENING = '''"""A stack of models over shared folds, exported by foldstack.

A kernel is one file, so this one holds a folder: the settings and the numbered scripts come first, then
the library that they call. The last lines write the folder out and run it.
"""

import sys
import tempfile
from pathlib import Path

JOB = {job}
FILES = {{}}
'''

CLOSING = """
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, JOB["competition"])  # the report takes its title from the folder
        for name, text in FILES.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(text.encode(errors="surrogateescape"))
        sys.path.insert(0, f"{home}/src")
        from foldstack.kaggle.runtime import Job, run_kernel

        run_kernel(home, Job(**JOB))
"""


PACKED = """
# The library, compressed to leave room for the code above.
import base64, json, lzma
FILES |= json.loads(lzma.decompress(base64.b64decode('''
{packed}''')))
"""


def code_file(folder: Folder, job: Job) -> bytes:
    own, library = _texts(_own_files(folder)), _texts(_named("src/foldstack", PACKAGE, "*", without="template"))
    for name, text in own.items():
        if found := CREDENTIAL.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"{name}, line {line}, looks like a credential. Read it from the environment instead.")
    for render in (_plain, _packed):
        code = f"{OPENING.format(job=asdict(job))}{_plain(own)}{render(library)}{CLOSING}".encode()
        if len(code) <= LARGEST:
            return code
    largest = max(own, key=lambda name: len(own[name]))
    raise InputError(f"The kernel has {len(code):,} bytes, and {LARGEST:,} is the most. Shorten {largest}.")


def _plain(files: dict[str, str]) -> str:
    return "".join(f"\n# {'=' * 100}\nFILES[{name!r}] = {quoted(text)}\n" for name, text in files.items())


def _packed(files: dict[str, str]) -> str:
    return PACKED.format(packed=base64.encodebytes(lzma.compress(json.dumps(files).encode())).decode())


def quoted(text: str) -> str:
    """A Python literal that keeps the text's own lines."""
    escaped = UNQUOTABLE.sub(lambda found: "\\'" if found[0] == "'" else ascii(found[0])[1:-1], text)
    return f"'''\\\n{escaped}'''"


def _own_files(folder: Folder) -> dict[str, Path]:
    """Only settings and code travel: any other file in src/ could be data or a secret."""
    settings = {folder.settings.name: folder.settings} if folder.settings.exists() else {}
    first, last = stage_script(folder, FIRST_STAGE), stage_script(folder, LAST_STAGE)
    scripts = (features_file(folder), first, *numbered_scripts(folder).values(), last)
    modules = _named("src", folder.src, "*.py", without="foldstack")
    return settings | {f"src/{path.name}": path for path in scripts} | modules


def _named(prefix: str, directory: Path, pattern: str, without: str) -> dict[str, Path]:
    named = {}
    for path in sorted(directory.rglob(pattern)):
        parts = path.relative_to(directory).parts
        if path.is_file() and parts[0] != without and not any(part.startswith((".", "__pycache__")) for part in parts):
            named["/".join([prefix, *parts])] = path
    return named


def _texts(files: dict[str, Path]) -> dict[str, str]:
    return {name: path.read_bytes().decode(errors="surrogateescape") for name, path in files.items()}
