"""`pyschedd service install`: the units of config/, with this installation's paths."""

import os
import re
import stat
import sys
from argparse import SUPPRESS, Namespace
from pathlib import Path

from pyschedd.cli.arguments import SubcommandParser
from pyschedd.common import pool_paths
from pyschedd.common.errors import PyscheddError, UsageError

# The paths in the packaged unit files, which are replaced on installation.
_PYTHON = "/usr/bin/python3"
_PERSONAL_DIRECTORY = "%h/.local/state/pyschedd"

_SYSTEM_CONFIG = Path(pool_paths.SYSTEM_CONFIG_DIRECTORY, pool_paths.CONFIG_NAME)
_NEXT_STEPS = """
Next: systemctl{0} daemon-reload && systemctl{0} enable --now pyschedd
After an upgrade, run this command again, and then (running jobs continue):
  systemctl{0} daemon-reload && systemctl{0} restart pyschedd"""


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = SubcommandParser(
        "service install [OPTIONS]",
        "Write the systemd units of a pool for all users, and its configuration if there is none yet.",
    )
    parser.add_argument("words", nargs="*", help=SUPPRESS)
    parser.add_flag("--user", "Units for your personal pool instead")
    parser.add_argument(
        "--root", metavar="DIRECTORY", help="Write below that directory, as for a package or an image"
    )
    parser.add_flag("--print", "Print the files instead of writing them")
    return parser.parse_arguments(argv)


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv)
    if arguments.words != ["install"]:
        raise UsageError("use pyschedd service install")
    is_personal = arguments.user
    files = _build_personal_files() if is_personal else _build_system_files()
    if arguments.print:
        print("\n".join(f"### {path}\n{text}" for path, text in files.items()), end="")
        return 0
    if not is_personal and arguments.root is None:
        _require_world_accessible(
            Path(sys.executable), Path(os.__file__), Path(pool_paths.PACKAGE_DIRECTORY, "__init__.py")
        )
    try:
        _install_files(files, Path("/" if arguments.root is None else arguments.root), is_personal)
    except OSError as error:
        suggestion = (
            ". Be root, or give --user" if isinstance(error, PermissionError) and not is_personal else ""
        )
        raise PyscheddError(f"cannot write {error.filename}: {error.strerror}{suggestion}") from None
    print(_NEXT_STEPS.format(" --user" if is_personal else ""))
    if is_personal:
        print("So that it runs while you are logged out: loginctl enable-linger")
        print('For its condor_* commands: eval "$(pyschedd env)"')
    return 0


def _get_template_directory(scope: str) -> Path:
    package = Path(pool_paths.PACKAGE_DIRECTORY)
    return (package if (package / "config").is_dir() else package.parent) / "config" / scope  # or a checkout


def _render_units(scope: str, target: Path) -> dict[Path, str]:
    python = f'"{_escape_unit_path(sys.executable)}"'
    sources = sorted(_get_template_directory(scope).glob("pyschedd*"))
    return {target / source.name: source.read_text().replace(_PYTHON, python) for source in sources}


def _build_system_files() -> dict[Path, str]:
    return _render_units("system", Path("/etc/systemd/system")) | {
        _SYSTEM_CONFIG: (_get_template_directory("system") / pool_paths.CONFIG_NAME).read_text(),
        Path("/etc/profile.d/pyschedd.sh"): (_get_template_directory("system") / "profile.sh").read_text(),
    }


def _build_personal_files() -> dict[Path, str]:
    units = _render_units(
        "user", Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
    )
    directory = _escape_unit_path(pool_paths.get_personal_directory(os.environ))
    return {path: text.replace(_PERSONAL_DIRECTORY, directory) for path, text in units.items()}


def _escape_unit_path(path: str) -> str:
    """Escape `path` for a unit file.

    Quoting differs between unit settings, so special characters are rejected; only %% is universal.
    """
    if match := re.search(r"""["'\\$\x00-\x1f]""", path):
        raise PyscheddError(f"a unit cannot name {path}, because of the {match[0]!r} in it")
    return path.replace("%", "%%")


def _require_world_accessible(*files: Path) -> None:
    """Check that all users can reach `files`.

    Users' commands run this Python, and so do local starters after switching to the job's owner.
    """
    for file in files:
        for directory in (*file.parents, *file.resolve().parents):
            if not directory.stat().st_mode & stat.S_IXOTH:
                raise PyscheddError(
                    f"other users cannot reach {file}, since {directory} is closed to them. "
                    "Install pyschedd, and its Python, in a directory such as /opt/pyschedd"
                )


def _install_files(files: dict[Path, str], root: Path, is_personal: bool) -> None:
    os.umask(0o022)  # Every user's commands read the configuration.
    for path, text in files.items():
        target = root / path.relative_to("/")
        if path == _SYSTEM_CONFIG and target.exists():
            print(f"Kept  {target}")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        print(f"Wrote {target}")
    if not is_personal:
        directory = root / _SYSTEM_CONFIG.parent.relative_to("/")
        (directory / "config.d").mkdir(exist_ok=True)
        (directory / "private").mkdir(0o700, exist_ok=True)
