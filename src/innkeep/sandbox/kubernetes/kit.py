"""Packs the keeper with a Python that needs nothing from the image it runs in.

`python -m innkeep.sandbox.kubernetes.kit FOLDER` is a step of the Containerfile.
"""

import json
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import innkeep

# The last few are imported by the standard library only when it first needs them.
_LIST_MODULES = """
import json, sys
sys.path.append(sys.argv[1])
import innkeep.sandbox.kubernetes.keeper.main, innkeep.sandbox.kubernetes.keeper.storage
import concurrent.futures.thread, encodings.idna, encodings.ascii, encodings.latin_1, linecache, traceback
print(json.dumps({name: getattr(module, "__file__", None) for name, module in sys.modules.items()}))
"""


def pack(kit: Path) -> None:
    python = Path(sysconfig.get_config_var("BINDIR"), f"python{sysconfig.get_python_version()}")
    library = kit / "lib" / python.name
    for folder in (kit / "bin", library / "lib-dynload"):
        folder.mkdir(parents=True)
    shutil.copy(python, kit / "bin/python")
    listing = subprocess.check_output([python, "-I", "-S", "-c", _LIST_MODULES, Path(innkeep.__path__[0]).parent])
    binaries = [python]
    for name, source in {name: Path(file) for name, file in json.loads(listing).items() if file}.items():
        if source.suffix == ".so":
            binaries.append(source)
            shutil.copy(source, library / "lib-dynload")
        elif name != "os.path":
            place = library.joinpath(*name.split("."), "__init__" if source.stem == "__init__" else "")
            py_compile.compile(str(source), f"{place}.pyc", name, doraise=True)
    needed = subprocess.check_output(["ldd", *binaries], text=True)
    for path in set(re.findall(r"(/\S+) \(0x", needed)):
        shutil.copy(path, kit / "lib" / re.sub(r"^ld-.*", "ld.so", Path(path).name))
    for path in (kit, *kit.rglob("*")):
        path.chmod(0o755)


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
