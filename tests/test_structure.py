"""Naming and import rules of docs/architecture.md that import-linter cannot express."""

import ast
import re
from collections import Counter
from pathlib import Path

import leafscope

PACKAGE_DIRECTORY = Path(leafscope.__file__).parent
MODULES = {
    path.relative_to(PACKAGE_DIRECTORY): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}
TORCH_PACKAGES = {"training", "baselines", "synth", "studies"}
TORCH_LIBRARIES = {"torch", "torchvision", "timm", "lightning"}
# Frameworks call these by name.
FRAMEWORK_NAMES = {"main", "forward", "symbolic", "to"}


def list_imports(tree):
    """Return the dotted names that a module imports when it is loaded."""
    names = [a.name for node in tree.body if isinstance(node, ast.Import) for a in node.names]
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def is_property(function):
    return any("property" in ast.unparse(decorator) for decorator in function.decorator_list)


def test_class_names_are_unique():
    nodes = [node for tree in MODULES.values() for node in ast.walk(tree)]
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_documented_functions_have_one_word_names():
    public_names = set(
        re.findall(r"\.(\w+)", Path(__file__).with_name("public_api.txt").read_text())
    )
    names = [
        f"{path}:{node.name}"
        for path, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and re.fullmatch(r"_?[a-z]+", node.name)
        and node.name not in public_names | FRAMEWORK_NAMES
        and not is_property(node)
    ]
    assert names == []


def test_only_training_packages_import_torch_on_loading():
    imports = {
        ".".join(("leafscope", *path.with_suffix("").parts)): list_imports(tree)
        for path, tree in MODULES.items()
    }

    def loads_torch(name):
        module = name if name in imports else name.rpartition(".")[0]
        return name.split(".")[0] in TORCH_LIBRARIES or module in torch_modules

    torch_modules = set()
    while added := {m for m in imports.keys() - torch_modules if any(map(loads_torch, imports[m]))}:
        torch_modules |= added
    assert "leafscope.training.trainer" in torch_modules
    assert [name for name in torch_modules if not TORCH_PACKAGES & set(name.split("."))] == []
