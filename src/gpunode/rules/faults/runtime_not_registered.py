from collections.abc import Iterator
from functools import partial

from gpunode.rules.handlers import missing_handlers, set_and_activate
from gpunode.rules.rule import Fault, Rule
from gpunode.runtimes.node import Node


def check(node: Node) -> Iterator[Fault]:
    for engine in node.engines:
        if missing := missing_handlers(node, engine):
            yield Fault(
                f"{engine.name} gets no {' or '.join(missing)} handler from {engine.source}.",
                "Add " + " and ".join(f"{name} on {binary}" for name, binary in missing.items()) + ".",
                partial(set_and_activate, engine, missing),
            )


RULE = Rule(
    id="runtime-not-registered",
    severity="error",
    meaning="The engine has no nvidia handler, so no pod can get a GPU through it.",
    symptoms=('no runtime for "nvidia" is configured', "failed to find runtime handler nvidia"),
    check=check,
)
