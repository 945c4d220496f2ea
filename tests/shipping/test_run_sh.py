"""run.sh with real venv and pip, on a tiny package that only prints its arguments."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

RUN_SH = Path(__file__).parents[2] / "run.sh"


def require(folder, wheels, version):
    wheel, info = wheels / f"foldstack-{version}-py3-none-any.whl", f"foldstack-{version}.dist-info"
    files = {
        "foldstack/__init__.py": f"import sys\ndef main(): print({version}, *sys.argv[1:], sep='|')\n",
        "foldstack/__main__.py": "from foldstack import main\nmain()\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: foldstack\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nfoldstack = foldstack:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as packed:
        for name, text in files.items():
            packed.writestr(name, text)
    (folder / "requirements.txt").write_text(f"foldstack @ {wheel.as_uri()}\n")


def run(folder, *arguments, **environment):
    environment = os.environ | {"PYTHON": sys.executable, "PIP_NO_INDEX": "1", "PYTHONPATH": ""} | environment
    return subprocess.run([folder / "run.sh", *arguments], cwd="/", env=environment, capture_output=True, text=True)


def test_it_installs_once_and_mends_a_change_a_stop_and_a_move(tmp_path):
    folder = tmp_path.resolve() / "my cup"
    folder.mkdir()
    shutil.copy(RUN_SH, folder)
    require(folder, tmp_path, 1)
    assert run(folder, "--target", "a b").stdout == f"1|run|--dir|{folder}|--target|a b\n"
    assert list(folder.glob(".venv/lib/*/site-packages/foldstack/__pycache__/__main__.*.pyc"))
    assert run(folder).stderr == ""

    require(folder, tmp_path, 2)
    assert run(folder).stdout.startswith("2|")

    (folder / "requirements.txt").write_text("./missing.whl\n")
    assert "pip could not install" in run(folder).stderr
    next(folder.glob(".venv/lib/*/site-packages/foldstack/__main__.py")).unlink()  # as a killed pip leaves it
    require(folder, tmp_path, 2)
    assert run(folder).stdout.startswith("2|")

    moved = folder.rename(folder.with_name("moved cup"))
    assert run(moved).stdout == f"2|run|--dir|{moved}\n"
    assert subprocess.check_output(moved / ".venv/bin/foldstack", text=True, env={}) == "2\n"
    assert "no tests" in run(moved, "test").stderr


def test_it_passes_over_a_python_that_has_no_wheels(tmp_path):
    def install_python(name, version):
        """It reports that version, and fails to make a .venv."""
        (tmp_path / "bin" / name).write_text(
            f"#!{sys.executable} -S\nimport sys, sysconfig\nsysconfig.get_config_vars()\nsys.version_info = {version}\n"
            "exec(sys.argv[2]) if sys.argv[1] == '-c' else sys.exit(1)\n"
        )
        (tmp_path / "bin" / name).chmod(0o755)

    def error(**variables):
        done = run(tmp_path, **{"PATH": str(tmp_path / "bin"), "PYTHON": ""} | variables)
        assert done.returncode == 1
        return done.stderr

    shutil.copy(RUN_SH, tmp_path)
    (tmp_path / "bin").mkdir()
    for tool in ("bash", "dirname", "cat", "cksum"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    install_python("python3", (3, 15, 0))
    install_python("python", (3, 10, 9))
    assert "need Python 3.11 to 3.14" in error()
    install_python("python3.12", (3, 12, 1))
    assert "python3.12 could not make .venv" in error()
    assert "python3 could not make .venv" in error(PYTHON="python3")
    assert "PYTHON=python is not Python 3.11 or newer" in error(PYTHON="python")
    assert "use WSL" in error(OSTYPE="msys")


def test_on_windows_any_import_says_to_use_wsl():
    code = "import sys; sys.platform = 'win32'; from foldstack.models import LightGBM"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and "use WSL" in done.stderr and "Traceback" not in done.stderr
