import ast
import graphlib
from pathlib import Path

import longtail
from support import run_python

PACKAGE = Path(longtail.__file__).parent

# A folder may import from its own level and from those before it.
LEVELS = [
    {"runtime"},
    {"segments", "hashing", "simt"},
    {"graph", "embedding", "retrieval", "special"},
    {"backends", "layers"},
    {"frontends", "io", "models"},
    {"nn", "optim", "mindspore"},
    {"distributed", "pyg", "sklearn"},
    {"workflows"},
    {"cli"},
]
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.glob("*/**/*.py")
}


def imported(source):
    """Every module that a file names, inside functions and for annotations too."""
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in members)


IMPORTS = {module: set(imported(source)) for module, source in SOURCES.items()}


def folder_of(module):
    return module.split(".")[1]


def importers(*names):
    """The folders that import any of these modules or packages."""
    prefixes = tuple(f"{name}." for name in names)
    found = (
        m for m, others in IMPORTS.items() if any(f"{o}.".startswith(prefixes) for o in others)
    )
    return set(map(folder_of, found))


def test_imports_point_one_way():
    level = {folder: i for i, folders in enumerate(LEVELS) for folder in folders}
    backwards = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others & SOURCES.keys()
        if level[folder_of(other)] > level[folder_of(module)]
    ]
    assert backwards == []


def test_imports_make_no_circle():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())  # Raises with the circle.
    assert order.index("longtail.graph.operators") < order.index("longtail.frontends.torch.graph")


def test_each_part_keeps_to_its_side_of_the_seam():
    assert importers("longtail.backends") == {"backends", "workflows"}  # The branch study's timer.
    assert importers("triton") == {"backends"}
    assert importers("llvmlite") == {"runtime", "simt"}
    assert importers("torch") == {
        "backends",
        "frontends",
        "nn",
        "optim",
        "distributed",
        "pyg",
        "workflows",
    }
    assert importers("torch_geometric") == {"pyg"}
    assert importers("sklearn") == {"sklearn"}
    assert importers("mindspore") == {"frontends", "mindspore"}
    operators = "longtail.graph", "longtail.embedding.operators", "longtail.hashing.hasher"
    assert "backends" not in importers(*operators, "longtail.special", "torch.autograd")


def test_neither_front_end_reaches_the_other():
    for module, others in IMPORTS.items():
        if "mindspore" in module:
            assert not [o for o in others if "torch" in o or o.startswith("longtail.nn")], module
        else:
            assert not [other for other in others if "mindspore" in other], module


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


def test_scalar_functions_load_without_numba():
    """It would treble their start-up."""
    run_python("import sys, longtail as lt; lt.special.j0; assert 'numba' not in sys.modules")
