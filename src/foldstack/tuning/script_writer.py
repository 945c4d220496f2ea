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
from foldstack.core.folder import LAST_STAGE, NUMBERED, Folder, script_name
from foldstack.models.base import Model
from foldstack.training.spec import TrainSpec

FIRST_NUMBER = 20  # the shipped base models lie below it
STACK_NUMBER = 90  # where the folder has no script for the stack
MAX_LINE_LENGTH = 120  # as in the shipped scripts
TRAIN_NAMES = ("train", "foldstack.train", "fs.train")  # lightgbm.train is not ours
MAIN_BLOCK = 'if __name__ == "__main__":\n    from foldstack import train\n\n    train(model)\n'

Edit = tuple[int, int, str]  # the start and end of the text to replace, and its replacement


def write_tuned_script(folder: Folder, spec: TrainSpec, parameters: dict[str, Any], note: str) -> tuple[Path, bool]:
    """The path of a script with these parameters, and whether it is new. No script that exists is ever changed.

    Args:
        folder: the competition's.
        spec: what the original script trains.
        parameters: the values to change, as literals.
        note: becomes a comment above them.
    """
    assert spec.script
    stem = re.sub(r"_tuned\d*$", "", script_name(spec.script.path))
    encoding = detect_encoding(BytesIO(spec.script.source).readline)[0]
    with locked(folder.cache / "scripts.lock"):
        _copy_shipped_scripts(folder)
        scripts = folder.scripts()
        for number in count(1):
            name = f"{stem}_tuned" if number == 1 else f"{stem}_tuned{number}"
            text = tuned_text(decode_source(spec.script.source), spec.model, parameters, name, note)
            if name in scripts and _is_same_code(scripts[name], text):
                return scripts[name], False
            if name not in scripts and not (folder.oof / name).exists():
                break
        path = folder.src / f"{_next_number(scripts):02}_{name}.py"
        write_bytes(path, text.encode(encoding, "backslashreplace"))
    return path, True


def tuned_text(text: str, model: Model, parameters: dict[str, Any], name: str, note: str) -> str:
    """The script `text`, which trains `model`, changed to train it as `name` with these parameters."""
    if not _train_calls(ast.parse(text)):
        text = f"{text.rstrip()}\n\n{MAIN_BLOCK}"
    call = _train_call(text)
    options: dict[str, Any] = {"tuned": True}
    if any(keyword.arg == "name" for keyword in call.keywords):
        options = {"name": name} | options
    text = _with_keywords(text, call, options)

    comment = f"# {' '.join(note.split())}\n"
    assignment = _model_assignment(text, model, parameters)
    if assignment is None:
        return _with_parameter_dict(text, parameters, comment)
    assert isinstance(assignment.value, ast.Call)
    start, _ = _span(text, assignment)
    text = _with_keywords(text, assignment.value, parameters)
    return text[:start] + comment + _with_first_call_wrapped(text[start:])


def _with_first_call_wrapped(text: str) -> str:
    """`text` begins with `model = Family(...)`. If that is one long line, each argument gets its own."""
    assignment = ast.parse(text).body[0]
    assert isinstance(assignment, ast.Assign | ast.AnnAssign) and isinstance(assignment.value, ast.Call)
    call = assignment.value
    start, end = _span(text, call)
    if call.end_lineno != 1 or end <= MAX_LINE_LENGTH:
        return text
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    lines = "".join(f"    {text[slice(*_span(text, argument))]},\n" for argument in arguments)
    return f"{text[:start]}{ast.unparse(call.func)}(\n{lines}){text[end:]}"


def _train_calls(tree: ast.AST) -> list[ast.Call]:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [call for call in calls if ast.unparse(call.func) in TRAIN_NAMES]


def _train_call(text: str) -> ast.Call:
    return _train_calls(ast.parse(text))[0]


def _model_assignment(text: str, model: Model, parameters: dict[str, Any]) -> ast.Assign | ast.AnnAssign | None:
    """`model = Family(a=1)`, if nothing else touches `model` before `train(model)` and it takes these parameters."""
    tree = ast.parse(text)
    mentions = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "model"]
    first_argument = [ast.unparse(node) for node in _train_call(text).args[:1]]
    if len(mentions) != 2 or first_argument != ["model"] or not all(map(_can_be_keyword, parameters)):
        return None
    if not model.parameters.keys() <= model.changed(**parameters).parameters.keys():
        return None  # the script has one of them under an alias
    family = type(getattr(model, "estimator", model))
    for node in tree.body:
        if not isinstance(node, ast.Assign | ast.AnnAssign) or not isinstance(node.value, ast.Call):
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        class_name = ast.unparse(node.value.func).rpartition(".")[2]
        starts_its_line = node.col_offset == 0  # or there is no room for the comment
        if ast.unparse(target) == "model" and class_name == family.__name__ and starts_its_line:
            return node if _accepts(family, node.value, parameters) else None
    return None


def _accepts(family: type, call: ast.Call, parameters: dict[str, Any]) -> bool:
    names = [keyword.arg for keyword in call.keywords if keyword.arg]
    if len(names) < len(call.keywords):  # a `**` may hold one of the parameters already
        return False
    try:
        inspect.signature(family).bind(*call.args, **dict.fromkeys([*names, *parameters]))
    except (TypeError, ValueError):
        return False
    return True


def _can_be_keyword(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name) and "__" not in name  # a pipeline's step__parameter


def _with_parameter_dict(text: str, parameters: dict[str, Any], comment: str) -> str:
    """List the parameters above the statement that calls `train`, and apply them in that call."""
    call = _train_call(text)
    argument = call.args[0] if call.args else next(word.value for word in call.keywords if word.arg == "model")
    start, end = _span(text, argument)
    text = f"{text[:start]}as_model({text[start:end]}).changed(**tuned_parameters){text[end:]}"

    statements = ast.parse(text).body
    entries = "".join(f"    {_literal(name)}: {_literal(value)},\n" for name, value in parameters.items())
    values = f"{{\n{entries}}}"
    if any(ast.unparse(statement).startswith("tuned_parameters =") for statement in statements):
        values = f"tuned_parameters | {values}"  # the script was tuned before, and the later values win
    block = f"from foldstack.models import as_model\n\n{comment}tuned_parameters = {values}\n"

    statement = next(statement for statement in statements if _train_calls(statement))
    first_line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    lines = text.split("\n")
    lines.insert(first_line - 1, block)
    return "\n".join(lines)


def _with_keywords(text: str, call: ast.Call, values: dict[str, Any]) -> str:
    """Replace the keyword arguments that the call has, and append the others."""
    arguments = {name: f"{name}={_literal(value)}" for name, value in values.items()}
    edits = [(*_span(text, word), arguments.pop(word.arg)) for word in call.keywords if word.arg in arguments]
    if arguments:
        edits += _appending_edits(text, call, list(arguments.values()))
    # From the end backwards, so that each edit leaves the positions of the next as they were.
    edits.sort(key=lambda edit: edit[0])
    for start, end, replacement in reversed(edits):
        text = text[:start] + replacement + text[end:]
    return text


def _appending_edits(text: str, call: ast.Call, new_arguments: list[str]) -> list[Edit]:
    closing = _span(text, call)[1] - 1
    existing: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not existing:
        return [(closing, closing, ", ".join(new_arguments))]

    last_start, last_end = max(_span(text, node) for node in existing)
    after_last = re.sub("#.*", "", text[last_end:closing])
    edits: list[Edit] = [] if "," in after_last else [(last_end, last_end, ",")]
    before_closing = _line_before(text, closing)
    if before_closing.strip():
        return [*edits, (closing, closing, f" {', '.join(new_arguments)}")]

    # The bracket has a line of its own, so each new argument gets one too.
    last_line = _line_before(text, last_start)
    indent = last_line.removesuffix(last_line.lstrip())
    line_start = closing - len(before_closing)
    return [*edits, (line_start, line_start, "".join(f"{indent}{argument},\n" for argument in new_arguments))]


def _line_before(text: str, position: int) -> str:
    return text[:position].rpartition("\n")[2]


def _span(text: str, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    """In characters; the parser counts bytes."""
    lines = text.split("\n")

    def position(line: int, column: int) -> int:
        line_start = sum(len(earlier) + 1 for earlier in lines[: line - 1])
        return line_start + len(lines[line - 1].encode()[:column].decode())

    assert node.end_lineno and node.end_col_offset is not None
    return position(node.lineno, node.col_offset), position(node.end_lineno, node.end_col_offset)


def _literal(value: Any) -> str:
    """Text in double quotes where that is safe, as in the shipped scripts."""
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


def _is_same_code(path: Path, text: str) -> bool:
    try:
        return ast.dump(ast.parse(path.read_bytes())) == ast.dump(ast.parse(text))
    except SyntaxError:
        return False


def _copy_shipped_scripts(folder: Folder) -> None:
    """A folder uses the shipped scripts only while it has none, so the first of its own must bring them along."""
    for path in folder.scripts().values():
        if not (folder.src / path.name).exists():
            write_bytes(folder.src / path.name, path.read_bytes())


def _next_number(scripts: dict[str, Path]) -> int:
    """After the last model, and before the stack."""
    numbers = {name: int(match[1]) for name, path in scripts.items() if (match := NUMBERED.fullmatch(path.name))}
    stack_number = numbers.get(LAST_STAGE, STACK_NUMBER)
    last_model = max((number for number in numbers.values() if number < stack_number), default=0)
    return min(stack_number - 1, max(FIRST_NUMBER, last_model + 1))
