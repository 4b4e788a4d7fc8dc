"""Finds which kernels of the package this process has used."""

import ast
import gc
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from numba.core.dispatcher import Dispatcher

import optserve

ROOT = Path(optserve.__file__).parent


def unused() -> set[str]:
    """Each as `path/of/module:function`. One that a used kernel calls is part of that."""
    made, used = _made(), set[FunctionType]()
    for kernel in made:
        if kernel.overloads:
            _follow(kernel, used)
    return {*_declared(), *_names(kernel.py_func for kernel in made)} - _names(used)


def loaded() -> set[str]:
    """Each kernel with each of the types that it has been called with, whatever the cache holds."""
    return {f"{kernel.py_func.__qualname__}{types}" for kernel in _made() for types in kernel.overloads}


def _made() -> list[Dispatcher]:
    return [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]


def _declared() -> Iterator[str]:
    """Also those inside functions that have never been called."""
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if any(ast.unparse(each).endswith("kernel") for each in getattr(node, "decorator_list", ())):
                yield _name(path, node.name)


def _names(functions) -> set[str]:
    codes = (each.__code__ for each in functions if ROOT in Path(each.__code__.co_filename).parents)
    return {_name(Path(code.co_filename), code.co_name) for code in codes}


def _name(path: Path, function: str) -> str:
    return f"{path.relative_to(ROOT).with_suffix('')}:{function}"


def _follow(value: object, used: set[FunctionType]) -> None:
    function = value.py_func if isinstance(value, Dispatcher) else value
    if not inspect.isfunction(function) or function in used or not _names([function]):
        return
    used.add(function)
    words = set(_words(function.__code__))
    named = [function.__globals__.get(word) for word in words]
    named += [vars(each).get(word) for each in named if isinstance(each, ModuleType) for word in words]
    for each in (*named, *(cell.cell_contents for cell in function.__closure__ or ())):
        _follow(each, used)


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _words(inner)
