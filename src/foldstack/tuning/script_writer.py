"""A copy of a script with other parameters, which keeps its layout and its comments."""

import ast
import inspect
import json
import re
from importlib.util import decode_source
from io import BytesIO
from itertools import count
from keyword import iskeyword
from pathlib import Path
from tokenize import detect_encoding
from typing import Any

from foldstack.core.files import locked, write_bytes
from foldstack.core.folder import Folder
from foldstack.core.scripts import LAST_STAGE, NUMBERED, numbered_scripts, script_name
from foldstack.models.base import Model
from foldstack.training.spec import TrainSpec, called

FIRST_NUMBER = 20


def write_tuned_script(folder: Folder, recipe: TrainSpec, parameters: dict[str, Any], note: str) -> tuple[Path, bool]:
    """The script with these parameters, and whether it is new. No script that exists is ever changed."""
    assert recipe.script
    stem = re.sub(r"_tuned\d*$", "", script_name(recipe.script))
    encoding = detect_encoding(BytesIO(recipe.source).readline)[0]
    with locked(folder.cache / "scripts.lock"):
        scripts = _laid_out(folder)
        for name in (f"{stem}_tuned{number if number > 1 else ''}" for number in count(1)):
            text = tuned_text(decode_source(recipe.source), recipe.model, parameters, name, note)
            if name in scripts and _same_code(scripts[name], text):
                return scripts[name], False
            if name not in scripts and not (folder.oof / name).exists():
                break
        path = folder.src / f"{_next_number(scripts):02}_{name}.py"
        write_bytes(path, text.encode(encoding, "backslashreplace"))
    return path, True


def tuned_text(text: str, model: Model, parameters: dict[str, Any], name: str, note: str) -> str:
    if not any(called(node) == "train" for node in ast.walk(ast.parse(text))):
        text = f'{text.rstrip()}\n\nif __name__ == "__main__":\n    from foldstack import train\n\n    train(model)\n'
    renamed = {"name": name} if any(word.arg == "name" for word in _train_call(text).keywords) else {}
    text = _with_keywords(text, _train_call(text), renamed | {"tuned": True})
    comment = f"# {' '.join(note.split())}\n"
    if assignment := _plain_assignment(text, model, parameters):
        assert isinstance(assignment.value, ast.Call)
        start = _span(text, assignment)[0]
        text = _with_keywords(text, assignment.value, parameters)
        return text[:start] + comment + text[start:]

    call = _train_call(text)
    start, end = _span(text, [*call.args, *(word.value for word in call.keywords if word.arg == "model")][0])
    text = f"{text[:start]}as_model({text[start:end]}).changed(**tuned_parameters){text[end:]}"
    lines = "".join(f"    {_written(key)}: {_written(value)},\n" for key, value in parameters.items())
    body = ast.parse(text).body
    holder = next(node for node in body if any(called(inner) == "train" for inner in ast.walk(node)))
    first = min(node.lineno for node in (holder, *getattr(holder, "decorator_list", ())))
    before, after = text.split("\n")[: first - 1], text.split("\n")[first - 1 :]
    # A script that was tuned before has such a dict already, and the later values win.
    earlier = "tuned_parameters | " * any(ast.unparse(node).startswith("tuned_parameters =") for node in body)
    added = f"from foldstack.models import as_model\n\n{comment}tuned_parameters = {earlier}{{\n{lines}}}\n"
    return "\n".join([*before, added, *after])


def _train_call(text: str) -> ast.Call:
    return next(node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call) and called(node) == "train")


def _plain_assignment(text: str, model: Model, parameters: dict[str, Any]) -> ast.Assign | ast.AnnAssign | None:
    """`model = Family(a=1)`, if that is all there is between it and `train(model)`, and it takes these parameters."""
    tree, given = ast.parse(text), _train_call(text).args
    uses = sum(isinstance(node, ast.Name) and node.id == "model" for node in ast.walk(tree))
    if uses != 2 or not given or ast.unparse(given[0]) != "model" or not all(map(_can_be_keyword, parameters)):
        return None
    family = type(getattr(model, "estimator", model))
    for node in tree.body:
        if not isinstance(node, ast.Assign | ast.AnnAssign) or not isinstance(call := node.value, ast.Call):
            continue
        if re.match(r"model\b[^.\[]", ast.unparse(node)) and called(call) == family.__name__ and not node.col_offset:
            names = [word.arg for word in call.keywords]
            try:  # a `**` among them has the name None, which fails too
                inspect.signature(family).bind(*call.args, **dict.fromkeys([*names, *parameters]))  # type: ignore[arg-type]
            except (TypeError, ValueError):
                return None
            return node
    return None


def _can_be_keyword(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name) and "__" not in name


def _with_keywords(text: str, call: ast.Call, values: dict[str, Any]) -> str:
    """Edits run from the end backwards, so that each leaves the places of the next as they were."""
    present = {word.arg: word for word in call.keywords if word.arg in values}
    added = [f"{name}={_written(value)}" for name, value in values.items() if name not in present]
    edits = [(*_span(text, word), f"{name}={_written(values[str(name)])}") for name, word in present.items()]
    closing = _span(text, call)[1] - 1
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if added and (arguments := [_span(text, node) for node in given]):
        start, end = max(arguments)
        if not re.match(r"[\s)]*,", re.sub("#.*", "", text[end:closing])):
            edits.append((end, end, ","))
        indent, last_line = (text[text.rfind("\n", 0, place) + 1 : place] for place in (start, closing))
        if last_line.strip():
            edits.append((closing, closing, f" {', '.join(added)}"))
        else:
            lines = "".join(f"{indent[: len(indent) - len(indent.lstrip())]}{item},\n" for item in added)
            edits.append((closing - len(last_line), closing - len(last_line), lines))
    elif added:
        edits.append((closing, closing, ", ".join(added)))
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    return text


def _span(text: str, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    """In characters; the parser counts bytes."""
    lines = text.split("\n")

    def place(line: int, column: int) -> int:
        return sum(len(earlier) + 1 for earlier in lines[: line - 1]) + len(lines[line - 1].encode()[:column].decode())

    assert node.end_lineno and node.end_col_offset is not None
    return place(node.lineno, node.col_offset), place(node.end_lineno, node.end_col_offset)


def _written(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


def _same_code(path: Path, text: str) -> bool:
    try:
        return ast.dump(ast.parse(path.read_bytes())) == ast.dump(ast.parse(text))
    except SyntaxError:
        return False


def _laid_out(folder: Folder) -> dict[str, Path]:
    """A folder uses the shipped scripts only while it has none, so the first of its own must bring them along."""
    for path in numbered_scripts(folder).values():
        if not (folder.src / path.name).exists():
            write_bytes(folder.src / path.name, path.read_bytes())
    return numbered_scripts(folder)


def _next_number(scripts: dict[str, Path]) -> int:
    numbers = {name: int(match[1]) for name, path in scripts.items() if (match := NUMBERED.fullmatch(path.name))}
    last = numbers.get(LAST_STAGE, 90)
    return min(last - 1, max([FIRST_NUMBER, *(number + 1 for number in numbers.values() if number < last)]))
