from collections.abc import Iterator
from functools import partial
from itertools import islice

from gpunode.formats import toml
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit_keys import type_problem
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.conflicts import conflicting_rule

MAX_FAULTS = 20  # Per file, because each fix parses the file again. The next run finds the rest.


def check(host: HostState) -> Iterator[Fault]:
    about_to_be_set = {*host.settings.toolkit_config, *toolkit_settings.strategy_values(host.settings)}
    for toolkit in host.toolkits:
        wrong = (
            (key, value, problem)
            for key, value in toml.leaves(toolkit.config)
            if key not in about_to_be_set and (problem := type_problem(key, value))
        )
        for key, value, problem in islice(wrong, MAX_FAULTS):
            evidence = f"In {toolkit.config_path}, {problem}."
            if isinstance(value, str) and value.lower() in ("true", "false") and not type_problem(key, True):
                meant, remedy = value.lower() == "true", f"Remove the quotes around the value of {key[-1]}."
                if rule := conflicting_rule(host, key, meant, unasked=True):
                    meant = not meant
                    remedy = (
                        f"Set {key[-1]} to {toml.literal(meant)}. Only removing the quotes would cause "
                        f"{rule}."
                    )
                fix = partial(toolkit_settings.set_values, toolkit, {key: meant})
                # Each `allow-` feature turns a security fix off, and this one has never been in effect.
                yield Fault(evidence, remedy, fix, on_request=meant and key[-1].startswith("allow-"))
            else:
                yield Fault(evidence, f"Correct the value of {key[-1]} in {toolkit.config_path} by hand.")


RULE = Rule(
    id="toolkit-config-wrong-type",
    severity="error",
    meaning="A value in the toolkit's `config.toml` has the wrong type.",
    breaks="Every container on the nvidia runtime fails, with or without a GPU.",
    sign="`nvidia-container-runtime list` fails with `error loading config` and the line.",
    remedy="Write `true` and `false` without quotes, and lists in brackets.",
    avoid="Restarting the engine, which does not help: the toolkit reads the file again at every call.",
    symptoms=("error loading config: *Can't convert",),
    vague_symptoms=("nvidia-container-runtime did not terminate successfully",),
    fixed="yes; on request if that turns a security fix off",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
