"""The public surface as plain data: names, signatures, attributes, commands and flags."""

import inspect
from importlib import import_module
from unittest import mock

import typer

from release.commands import longtail
from release.instances import instances

PACKAGES = ("", ".distributed", ".graph", ".io", ".nn", ".optim", ".simt", ".special")
PROTOCOLS = (
    "__call__", "__contains__", "__enter__", "__eq__", "__exit__", "__getitem__", "__hash__",
    "__iter__", "__len__",
)  # fmt: skip


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "longtail"


def parameters(function):
    """`[name, kind]` for each, and its default if it has one."""
    return [
        [each.name, each.kind.name] + ([] if each.default is each.empty else [shown(each.default)])
        for each in inspect.signature(function).parameters.values()
    ]


def shown(default):
    return default.__name__ if inspect.isroutine(default) else repr(default)


def of_packages():
    found = {}
    for suffix in PACKAGES:
        package = import_module(f"longtail{suffix}")
        for name in package.__all__:
            found[f"lt{suffix}.{name}"] = of_member(getattr(package, name))
    return found


def of_member(value):
    if inspect.isclass(value):
        # Our own base classes may come and go, but `isinstance(x, torch.nn.Module)` must hold.
        bases = [b.__name__ for b in value.__mro__ if not is_ours(b) and b is not object]
        is_only_returned = any(name.startswith("_") for name, *_ in parameters(value))
        return {"bases": bases} | ({} if is_only_returned else {"parameters": parameters(value)})
    return {"parameters": parameters(value)} if callable(value) else {}


def of_instance(name, value, inherited):
    classes = type(value).__mro__
    ours = {member for each in classes if is_ours(each) for member in vars(each)}
    theirs = {member for each in classes if not is_ours(each) for member in vars(each)}
    found = {}
    for member in dir(value):
        is_public = not member.startswith("_") or member in PROTOCOLS
        if is_public and (inherited or member in ours or member not in theirs):
            found[f"{name}.{member}"] = of_attribute(value, member)
    return found


def of_attribute(value, member):
    """A property and a plain attribute look the same to a program."""
    held = inspect.getattr_static(value, member, None)
    if inspect.isfunction(held) or isinstance(held, classmethod | staticmethod):
        return {"parameters": parameters(getattr(value, member))}
    return {}


def of_commands():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as run:
        longtail("--help")
    program = typer.main.get_command(run.call_args.args[0])
    commands = {f"longtail {name}": command for name, command in program.commands.items()}
    found = {}
    for name, command in ({"longtail": program} | commands).items():
        found[name] = {}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for place, argument in enumerate(arguments, 1):
            found[f"{name} argument {place}"] = of_flag(argument)
        for option in (each for each in command.params if each not in arguments):
            found |= {f"{name} {flag}": of_flag(option) for flag in option.opts}
            found |= {f"{name} {flag}": {"negates": True} for flag in option.secondary_opts}
    return found


def of_flag(flag):
    return {
        "switch": getattr(flag, "is_flag", False),
        "default": repr(flag.default),
        "required": flag.required,
        "many": flag.multiple or flag.nargs == -1,
    }


def surface(*, inherited):
    """`inherited` adds what base classes from other libraries define, which is not ours to keep."""
    found = of_packages() | of_commands()
    for name, value in instances().items():
        found |= of_instance(name, value, inherited)
    return found
