"""A script that hands a model to `train`."""

import ast
from pathlib import Path

from foldstack.core.folder import Folder
from foldstack.core.scripts import ScriptRun
from foldstack.training.spec import TrainSpec

IMPLIED_CALL = "import foldstack; foldstack.train(model)"


def trains_inside_a_run(script: Path) -> bool:
    """Whether it leaves training to us, and uses no saved predictions. This decides where it runs, not what it does."""
    tree = _parse(script)
    if tree is None:
        return True  # running it reports the fault
    used = _our_names(tree)
    return ("train" in used or _ends_on_model(tree)) and used.isdisjoint({"load_predictions", "save_predictions"})


def model_script_run(folder: Folder, script: Path) -> ScriptRun:
    """A script that only defines `model` is short for one that goes on to call train(model)."""
    tree = _parse(script)
    is_short = tree is not None and "train" not in _our_names(tree) and _ends_on_model(tree)
    return ScriptRun(folder, script, "train", epilogue=IMPLIED_CALL if is_short else "")


def read_spec(folder: Folder, script: Path) -> TrainSpec | None:
    """What its first call to `train` asks for. Nothing is trained."""
    run = model_script_run(folder, script)
    arguments = run.start()
    run.stop()
    return None if arguments is None else TrainSpec.from_arguments(arguments, run.module)


def _parse(script: Path) -> ast.Module | None:
    try:
        return ast.parse(script.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _our_names(tree: ast.Module) -> set[str]:
    """The public names of this library that it uses, however it imports them."""
    nodes = list(ast.walk(tree))
    imported = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules = {alias.asname or "foldstack" for alias in imported if alias.name.partition(".")[0] == "foldstack"}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules}
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "foldstack":
            used |= {alias.name for alias in node.names if (alias.asname or alias.name) in variables}
            if node.names[0].name == "*":
                used |= variables
    return used


def _ends_on_model(tree: ast.Module) -> bool:
    """Functions that come after it, such as `space`, do not count."""
    for statement in reversed(tree.body):
        match statement:
            case ast.FunctionDef(name="model") | ast.Assign(targets=[ast.Name(id="model")]):
                return True
            case ast.AnnAssign(target=ast.Name(id="model")):
                return True
            case ast.FunctionDef():
                continue
        return False
    return False
