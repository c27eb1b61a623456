"""docs/api.md has exactly the public names, with the parameters and members that they have."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import longtail as lt
from longtail.graph import Block, EdgeSample
from longtail.runtime.profiling import Call, Profile
from support import ROOT

# Users get these from calls, and never build them.
RESULTS = {
    "longtail.graph.Block": Block,
    "longtail.graph.EdgeSample": EdgeSample,
    "IdReport": inspect.signature(lt.inspect_ids).return_annotation,
    "Model": inspect.signature(lt.load_model).return_annotation,
    "Profile": Profile,
    "Call": Call,
}
NOT_BUILT = {*RESULTS, "lt.Graph", "lt.io.GraphData", "lt.simt.Analysis", "lt.simt.CompileError"}
MINDSPORE = Path(lt.__file__).with_name("mindspore")


def read_page():
    """{name: {member: its parameters, or None}}. The member "" is the name itself."""
    page = (ROOT / "docs" / "api.md").read_text()
    text = re.sub("#.*", "", "".join(re.findall(r"^```pyi\n(.*?)^```", page, re.M | re.S)))
    found = {}
    for entry in re.split(r"^(?=\w|    \.)", text, flags=re.M)[1:]:
        names, rest = re.fullmatch(r"\s*([\w., ]+)(.*?)\s*", entry, re.S).groups()
        is_call = rest.startswith("(")
        parameters = ast.parse(f"def f{rest}: pass").body[0].args if is_call else None
        if entry[0] != " ":
            assert names.strip() not in found
            found[names.strip()] = members = {"": parameters}
        else:
            members |= dict.fromkeys(re.findall(r"\w+", names), parameters)
    return found


PAGE = read_page()


def public():
    found = {f"lt.{name}": getattr(lt, name) for name in lt.__all__}
    for package in lt._SUBPACKAGES:
        module = getattr(lt, package)
        found |= {f"lt.{package}.{name}": getattr(module, name) for name in module.__all__}
    return found | RESULTS


def written(arguments):
    """(name, kind, default) for each parameter in a syntax tree."""

    def value(node):
        if isinstance(node, ast.Name | ast.Attribute):
            return ast.unparse(node).rpartition(".")[2]
        return repr(ast.literal_eval(node)) if node else None

    a = arguments
    defaults = [None] * (len(a.args) - len(a.defaults)) + a.defaults
    listed = [(p, "POSITIONAL_OR_KEYWORD", d) for p, d in zip(a.args, defaults, strict=True)]
    listed += [(a.vararg, "VAR_POSITIONAL", None)]
    listed += [(p, "KEYWORD_ONLY", d) for p, d in zip(a.kwonlyargs, a.kw_defaults, strict=True)]
    listed += [(a.kwarg, "VAR_KEYWORD", None)]
    return [(p.arg, kind, value(d)) for p, kind, d in listed if p and p.arg != "self"]


def actual(function):
    def value(default):
        if inspect.isfunction(default):  # Its name is private, so the page has "...".
            return repr(...)
        is_absent = default is inspect.Parameter.empty
        return None if is_absent else getattr(default, "__name__", repr(default))

    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind.name, value(p.default)) for p in parameters if p.name != "self"]


def is_ours(kind):
    return kind.__module__.startswith("longtail.")


def members_of(kind):
    """{public member: the class that defines it}, without what overrides another library's."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        names = [*vars(base), *getattr(base, "__dataclass_fields__", ())]
        found |= {name: base for name in names if name[0] != "_" or name == "__call__"}
    foreign = [base for base in kind.__mro__ if not is_ours(base)]
    inherited = {name for base in foreign for name in vars(base)}
    if "torch_geometric" not in str(foreign):
        inherited.discard("forward")  # torch's Module has only a placeholder.
    return {name: base for name, base in found.items() if name not in inherited}


def test_the_page_lists_exactly_the_public_names():
    assert {name for name in PAGE if "mindspore" not in name} == set(public())


@pytest.mark.parametrize("name", [name for name in PAGE if "mindspore" not in name])
def test_parameters_and_members_are_the_real_ones(name):
    thing = public()[name]
    for member, parameters in PAGE[name].items():
        if parameters:
            function = getattr(thing, member) if member else thing
            assert written(parameters) == actual(function), member
        elif not member:
            assert name in NOT_BUILT
        elif member in members_of(thing):
            assert not inspect.isroutine(getattr(thing, member, None)), member
        else:  # An attribute of the instances.
            source = "".join(map(inspect.getsource, filter(is_ours, thing.__mro__)))
            assert re.search(rf"self\.{member}\b", source), member


def test_every_public_member_is_listed():
    """An inherited one may stand under any class that has it."""
    listed, wanted = set(), set()
    for name, thing in public().items():
        if inspect.isclass(thing):
            wanted |= set(members_of(thing).items())
            listed |= {(member, base) for member in PAGE[name] for base in thing.__mro__}
    assert wanted - listed == set()


def test_mindspores_cells_are_listed_as_their_source_has_them():
    """MindSpore cannot be installed beside the libraries of these tests."""
    nodes = [node for path in MINDSPORE.glob("*.py") for node in ast.parse(path.read_text()).body]
    (names,) = (node.value for node in nodes if ast.unparse(node).startswith("__all__"))
    cells = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    cells = {f"longtail.mindspore.{name}": cells[name] for name in ast.literal_eval(names)}
    assert {name for name in PAGE if "mindspore" in name} == set(cells)
    for name, cell in cells.items():
        methods = {node.name: node.args for node in cell.body if isinstance(node, ast.FunctionDef)}
        for member in ("", "construct"):
            assert written(PAGE[name][member]) == written(methods[member or "__init__"])
