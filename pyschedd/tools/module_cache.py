"""A file with the bytecode of the submodules that one command imports.

Python searches for each module and opens its `.pyc`, which takes a fifth of a short command's time. With the
cache, an import costs one `stat` of the source and one read. A module whose source has changed is imported
normally, and the command rewrites the cache when it exits, from the bytes that it has already read. The file
is not synced, so it is valid only until the next boot.

The file has the size of the index, the index, and then the marshalled code objects.
"""

import _imp
import marshal
import os
import sys

# `importlib.machinery` exports the same objects, but importing it costs more than ten cached modules.
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder, SourceFileLoader, spec_from_file_location
from collections.abc import Sequence
from types import CodeType, ModuleType

type _FileVersion = tuple[int, int, int] | None
# The source's path and version, `submodule_search_locations`, and the bytecode's offset and size
type _IndexEntry = tuple[str, _FileVersion, list[str] | None, int, int]

_HEADER_SIZE = 4
_PYC_HEADER_SIZE = 16


class ModuleCache:
    """A meta path finder for the cache file `path`.

    Only the owner of the file's directory writes it, and a file with another owner is ignored. So beside a
    script, the cache is as trustworthy as the script.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._index: dict[str, _IndexEntry] = {}
        self._missed_modules: dict[str, tuple[_RecordingLoader, _FileVersion, list[str] | None]] = {}
        self._owner_uid = self._descriptor = self._data_offset = -1
        try:
            self._read_index()
        except OSError, EOFError, ValueError, TypeError:
            self._index = {}  # The file is missing or corrupt.

    def install_finder(self) -> None:
        """Take precedence over `sys.path`, but not over built-in and frozen modules."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not path:
            return None  # Top-level modules are always searched for, since a new one may shadow the old.
        if entry := self._index.get(name):
            source_path, version, locations, offset, size = entry
            if source_path.startswith(f"{path[0]}/") and _get_file_version(source_path) == version:
                loader = _CachedLoader(name, source_path)
                loader.bytecode = self._read_bytecode(offset, size)
                return spec_from_file_location(
                    name,
                    source_path,
                    loader=loader,  # type: ignore[arg-type]  # The stub requires the removed `load_module`.
                    submodule_search_locations=locations,
                )
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = recorder = _RecordingLoader(name, spec.loader.path)
            # The version is older than the code, so an edit in between only makes the entry stale.
            version = _get_file_version(recorder.path)
            self._missed_modules[name] = recorder, version, spec.submodule_search_locations
        return spec

    def save_missed_modules(self) -> None:
        """Rewrite the file if a module was missing from it or stale."""
        if not self._missed_modules or os.geteuid() != self._owner_uid:
            return
        temporary_path = f"{self._path}.{os.getpid()}"
        try:
            descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            try:
                with open(descriptor, "wb") as file:
                    file.write(self._serialize_modules())
                os.replace(temporary_path, self._path)
            except BaseException:
                os.unlink(temporary_path)
                raise
        except OSError:
            pass  # The disk is full or read-only. The command has succeeded.

    def _read_index(self) -> None:
        self._owner_uid = os.stat(self._path.rpartition("/")[0]).st_uid
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW)
        status = os.fstat(self._descriptor)
        index_size = int.from_bytes(os.read(self._descriptor, _HEADER_SIZE))
        if status.st_uid == self._owner_uid and index_size < status.st_size:
            cache_key, data_size, index = marshal.loads(os.read(self._descriptor, index_size))
            self._data_offset = _HEADER_SIZE + index_size
            if cache_key == _get_cache_key() and status.st_size == self._data_offset + data_size:
                self._index = index

    def _read_bytecode(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, self._data_offset + offset)

    def _serialize_modules(self) -> bytes:
        modules = {
            name: (source_path, version, locations, self._read_bytecode(offset, size))
            for name, (source_path, version, locations, offset, size) in self._index.items()
        }
        for name, (loader, version, locations) in self._missed_modules.items():
            if loader.bytecode:
                modules[name] = loader.path, version, locations, loader.bytecode
        index: dict[str, _IndexEntry] = {}
        data = bytearray()
        for name, (source_path, version, locations, bytecode) in modules.items():
            index[name] = source_path, version, locations, len(data), len(bytecode)
            data += bytecode
        packed_index = marshal.dumps((_get_cache_key(), len(data), index))
        return len(packed_index).to_bytes(_HEADER_SIZE) + packed_index + data


class _CachedLoader(SourceFileLoader):
    bytecode: bytes

    def get_code(self, fullname: str | None) -> CodeType:
        code: CodeType = marshal.loads(self.bytecode)
        self.bytecode = b""  # The next module reuses the memory. A reload gets a new loader.
        # A `.pyc` may have been compiled in another directory.
        _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        return code


class _RecordingLoader(SourceFileLoader):
    """Retains the module's marshalled code in `bytecode`."""

    bytecode = b""

    def get_data(self, path: str) -> bytes:
        data = super().get_data(path)
        self._pyc_data = data if path.endswith(".pyc") else b""  # The source is read if the `.pyc` is stale.
        return data

    def get_code(self, fullname: str | None) -> CodeType | None:
        code = super().get_code(self.name)
        self.bytecode = self._pyc_data[_PYC_HEADER_SIZE:] or marshal.dumps(code)
        self._pyc_data = b""
        return code


def _get_cache_key() -> tuple[str, bytes]:
    """Return Python's version and the boot id. Raises OSError."""
    with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
        return sys.version, file.read(64)


def _get_file_version(path: str) -> _FileVersion:
    """Return a value that changes whenever `path` does. Installers may preserve the mtime, not the ctime."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
