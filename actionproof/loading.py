"""Load the user's `file.py:name`, and the files that ship with the package."""

import hashlib
import importlib.machinery
import importlib.util
import symtable
import sys
from pathlib import Path
from types import ModuleType

from actionproof.errors import USER_CODE_EXCEPTIONS, InputError, format_exception_with_location

USER_MODULE_PREFIX = "actionproof_user_"  # of the name under which a user's file is in `sys.modules`


def get_data_path(name: str) -> Path:
    """Return the path of `theme.css`, `replays` or `assets`: in the installed package, or in the checkout."""
    package = Path(__file__).parent
    return package / "data" / name if (package / "data").is_dir() else package.parent / name


def is_file_spec(spec: str) -> bool:
    """Return whether `spec` has the form `file.py` or `file.py:name`."""
    return spec.lower().endswith(".py") or ".py:" in spec.lower()


def is_domain_file_spec(spec: str) -> bool:
    """Return whether `spec` is the path of a YAML file."""
    return spec.lower().endswith((".yaml", ".yml"))


def load_object(spec: str) -> object:
    """Return the value that `file.py:name` names. The file runs once in each process.

    Raises:
        InputError: The file is missing, fails to run, or does not define that name.
    """
    file, _, name = spec.rpartition(":")
    if not name.isidentifier() or not file:
        raise InputError(f"{spec!r} needs the form file.py:name")
    path = Path(file).expanduser()
    module = load_module(path)
    if not hasattr(module, name):
        symbols = symtable.symtable(importlib.util.decode_source(path.read_bytes()), file, "exec").get_symbols()
        assigned_names = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}  # without its imports
        public_names = [key for key in vars(module) if key in assigned_names and not key.startswith("_")]
        raise InputError(f"{file} has no {name!r}; it defines: {', '.join(public_names) or 'nothing'}")
    return getattr(module, name)


def load_module(file: Path) -> ModuleType:
    """Run a user's file, once a process, and return its module."""
    path = file.resolve()
    name = f"{USER_MODULE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    if file.suffix.lower() != ".py":
        raise InputError(f"no such Python file: {file}; the form is file.py:name")
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    if not (spec and path.is_file()):
        raise InputError(f"no such Python file: {file}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that the file can import its siblings
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except USER_CODE_EXCEPTIONS as error:
        del sys.modules[name]
        if isinstance(error, InputError):
            raise
        if isinstance(error, SyntaxError) and "null bytes" in str(error):  # as UTF-16 has
            raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from error
        raise InputError(f"{file} failed to load: {format_exception_with_location(error)}") from error
    return module
