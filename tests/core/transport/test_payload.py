"""What travels to a host, and what a plain snapshot imports of it."""

import ast
import builtins
import dis
import importlib.util
import sys
import types
from pathlib import Path

from gpunode.onhost import late_imports
from gpunode.resources import onhost_sources
from gpunode.transport import payload
from gpunode.transport.python_source import needed_part

SOURCES = onhost_sources()


def statements_by_name(source):
    found = {}
    for node in ast.parse(source).body:
        targets = [one.id for one in getattr(node, "targets", []) if isinstance(one, ast.Name)]
        imported = [one.name for one in getattr(node, "names", [])]
        for name in targets or imported or [getattr(node, "name", "")]:
            found.setdefault(name, []).append(node)
    return found


def test_the_cut_pynvml_has_all_that_the_probe_reaches_unchanged():
    source = Path(importlib.util.find_spec("pynvml").origin).read_text()
    whole, part = statements_by_name(source), statements_by_name(payload.bindings())
    called = {
        node.attr
        for source in SOURCES.values()
        if "import pynvml" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "pynvml"
    }
    reached = {node.id for node in ast.walk(ast.parse(payload.bindings())) if isinstance(node, ast.Name)}
    errors = {name for name in whole if name.startswith("NVML_ERROR_")}
    assert "nvmlInit" in called and errors
    assert (called | reached | errors) & whole.keys() <= part.keys()
    for name in part.keys() - {""}:
        assert list(map(ast.dump, part[name])) == list(map(ast.dump, whole[name])), name
    assert len(payload.bindings()) < len(source) / 5


def test_the_cut_pynvml_names_nothing_that_it_lacks(monkeypatch):
    module = types.ModuleType("cut_pynvml")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    codes, used = [compile(payload.bindings(), "pynvml", "exec")], set()
    exec(codes[0], vars(module))
    for code in codes:
        codes += [one for one in code.co_consts if isinstance(one, types.CodeType)]
        used |= {one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"}
    assert "NVMLError" in used and used <= {*vars(module), *vars(builtins)}
    assert str(module.NVMLError(15)) == "GPU is lost"


def test_a_module_whose_layout_misleads_the_cut_stays_whole():
    source = 'def unused():\n    """Its text goes on\nat the margin."""\ndef used(): pass\n'
    assert needed_part(source, ["used"]) == source
    assert needed_part(source.replace("\nat", " at"), ["used"]) == "def used(): pass\n"
    decorated = "@odd(\n    1,\n)\ndef unused(): pass\ndef used(): pass\n"
    assert needed_part(decorated, ["used"]) == decorated


def test_each_late_import_is_made_before_a_kind_node_hides_the_library():
    never_inside = {"onhost.loader", "onhost.change.put_file", "onhost.collect.kube_clusters"}
    late = set()
    for name in SOURCES.keys() - never_inside:
        module = ast.parse(SOURCES[name])
        for node in set(ast.walk(module)) - set(module.body):
            if isinstance(node, ast.Import):
                late |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                late |= {
                    f"{base}.{alias.name}" if f"{base}.{alias.name}" in SOURCES else base
                    for alias in node.names
                }
    assert late - never_inside == {importlib.util.resolve_name(name, "onhost") for name in late_imports.NAMES}


def test_a_package_on_the_host_holds_only_its_docstring():
    packages = [ast.parse(source) for name, source in SOURCES.items() if name.endswith(".__init__")]
    assert packages and all(len(package.body) == 1 and ast.get_docstring(package) for package in packages)


def test_the_command_has_nothing_that_some_login_shell_would_interpret():
    assert not set(payload.command()) & set("\n\\$!") and "~" not in SOURCES["onhost.loader"]
