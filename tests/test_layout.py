import ast
from pathlib import Path

import longtail
from support import run_python

PACKAGE = Path(longtail.__file__).parent

# A folder may import from its own level and from those before it.
LEVELS = [
    {"runtime"},
    {"segments", "hashing", "simt"},
    {"graph", "embedding", "special", "_torch"},
    {"io", "models", "nn", "optim", "distributed"},
    {"workflows"},
    {"cli"},
]


def imported_folders(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("longtail."))


def test_imports_point_one_way():
    level = {folder: i for i, folders in enumerate(LEVELS) for folder in folders}
    backwards = [
        f"{source.relative_to(PACKAGE)} imports {folder}"
        for source in PACKAGE.glob("*/**/*.py")
        for folder in imported_folders(source)
        # Any operator may hand a tensor to its registration.
        if folder != "_torch" and level.get(folder, 0) > level[source.relative_to(PACKAGE).parts[0]]
    ]
    assert backwards == []


def test_numpy_users_load_neither_torch_nor_arrow():
    code = """
import sys, numpy as np, longtail as lt
slots = lt.Hasher(9)(np.arange(20))
lt.aggregate(lt.Graph.from_edges(slots, slots[::-1], num_nodes=9), np.ones((9, 20), np.float32))
print(sorted({"torch", "pyarrow"} & set(sys.modules)))
"""
    assert run_python(code).stdout.strip() == "[]"


def test_every_public_name_loads():
    assert all(getattr(longtail, name) is not None for name in dir(longtail))
