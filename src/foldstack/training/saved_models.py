"""What was kept of a stack and the models that it uses, and whether they can still predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import read_record
from foldstack.core.folder import Folder
from foldstack.core.packing import unpack
from foldstack.features.custom import AddFeatures
from foldstack.store.results import RECORD
from foldstack.store.sources import Sources
from foldstack.training.saving import KEPT_FUNCTION, KEPT_MODELS, versions_of

SIDE_TABLE = "input/"
# Leaving the model out mends these. It is poor advice after an edit, which may outdate every model.
MADE_ELSEWHERE = "was made elsewhere, so there are its predictions but no model"
LACKS_MODELS = "lacks its models (delete its folder in oof/, and `foldstack run` trains it again)"


@dataclass(frozen=True)
class Kept:
    name: str
    path: Path
    record: dict[str, Any]
    changed: list[str]  # of its code and side tables, since it was trained

    @property
    def models(self) -> list[Path]:
        return sorted((self.path / KEPT_MODELS).glob("*.bin"))

    @property
    def other_versions(self) -> dict[str, str]:
        then = self.record["versions"]
        now = versions_of(then)
        return {
            name: f"{name} {version} (here: {now[name] or 'none'})"
            for name, version in then.items()
            if version != now[name]
        }

    def own_features(self) -> AddFeatures | None:
        path = self.path / KEPT_MODELS / KEPT_FUNCTION
        if not path.exists():
            return None
        with self.loading():
            if "python" in self.other_versions:  # running another Python's bytecode can crash this one
                raise ValueError("its features function was compiled for another Python")
            function: AddFeatures = unpack(path.read_bytes())
        return function

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError):
            raise
        except Exception as fault:
            raise self.unusable(fault) from None

    def unusable(self, fault: Exception) -> InputError:
        cause = (str(fault).strip() or repr(fault)).splitlines()[-1]
        again = f"delete oof/{self.name} and train it again here"
        if differing := ", ".join(self.other_versions.values()):
            again = f"it was trained with {differing}, so install those, or {again}"
        return InputError(f"{self.name} cannot predict ({cause}). To mend it: {again}. {_how_to_exclude([self.name])}")


def kept_models(folder: Folder, needs: dict[str, str | None]) -> list[Kept]:
    """`needs` has each one's fingerprint. The models that they build on come too, and first."""
    sources, found, refusals = Sources(folder), dict[str, Kept](), dict[str, str]()

    def visit(name: str, fingerprint: str | None, user: str) -> None:
        kept = _examined(folder, sources, name, fingerprint)
        if isinstance(kept, str):
            refusals[user] = kept if name == user else f"builds on {name}, which {kept}"
            return
        for parent, identity in kept.record.get("parents", {}).items():
            visit(parent, identity, user)
        found[name] = kept

    for name, fingerprint in needs.items():
        visit(name, fingerprint, name)
    if refusals:
        raise _refusal(refusals)
    return list(found.values())


def _refusal(reasons: dict[str, str]) -> InputError:
    sentences = []
    for reason in dict.fromkeys(reasons.values()):
        first, *others = (name for name in reasons if reasons[name] == reason)
        sentences.append(f"{first} {reason}." + f" The same goes for {', '.join(others)}." * bool(others))
    if lost := [name for name, reason in reasons.items() if reason.endswith((MADE_ELSEWHERE, LACKS_MODELS))]:
        sentences.append(_how_to_exclude(lost))
    return InputError(f"The stack cannot predict new rows: {' '.join(sentences)}")


def _examined(folder: Folder, sources: Sources, name: str, fingerprint: str | None) -> Kept | str:
    """Or what is wrong with it."""
    path = folder.oof / name
    record = read_record(path / RECORD) if (path / RECORD).exists() else {}
    if not path.is_dir():
        return "is no longer in oof/ (`foldstack run` stacks what there is now)"
    if "fingerprint" not in record:
        return MADE_ELSEWHERE
    if record["fingerprint"] != fingerprint:
        return "was trained again after the stack was made (`foldstack stack` takes that up)"
    if record.get("kept_models") == 0:
        return "is only the target's mean, from a budget in which no model finished (`foldstack run` trains some)"
    is_copy = record["name"] != name  # set aside so that it outlives edits to its script
    script = sources.find(record["script"]) if record["script"] and not is_copy else None
    changed = [source for source, content in sources.of(script).items() if content != record["sources"].get(source)]
    kept = Kept(name, path, record, changed)
    if code := [source for source in changed if not source.startswith(SIDE_TABLE)]:
        return f"was trained before {code[-1]} was edited (undo the edit, or `foldstack run` trains it again)"
    if not kept.models or len(kept.models) != record.get("kept_models"):
        return LACKS_MODELS
    return kept


def _how_to_exclude(names: list[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names)
    them = "it" if len(names) == 1 else "them"
    return f"To stack without {them}, add exclude = [{listed}] to competition.toml and run `foldstack stack`."
