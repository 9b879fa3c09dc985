"""However a file is written, the edit takes effect, the rest survives, and revert restores the bytes."""

import tempfile
from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from gpunode.errors import BadFileError
from gpunode.formats import blocks, toml, toml_edit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.encoding import BYTE_ORDER_MARK
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, Tree
from tests.support.toml_texts import comments_in, keeps_in_order, seeded, texts_of

scalars = st.sampled_from([True, False, 0, 1, "", "x # y", "[a] = {", [], ["p", "q"]])
tables = st.just({})
for _ in range(4):
    tables = st.fixed_dictionaries({}, optional={"a": scalars, "b": scalars, "t": tables, "io.u": tables})
keys = st.tuples(st.lists(st.sampled_from(["t", "io.u"]), max_size=3), st.sampled_from("abc")).map(
    lambda parts: (*parts[0], parts[1])
)
ARRAYS = ("[[list]]\na = 1\n", "[[list]]\na = 2\n", '[note]\ntext = """\n[t]\n#c = 1\n"""\n')


def values_of(text):
    return {key: repr(value) for key, value in toml.leaves(toml.parse(text))}


def assume_valid(text):
    """Some orders of sections reopen a table that dotted keys have made."""
    try:
        toml.parse(text)
    except BadFileError:
        assume(False)


@seeded(150)
@given(
    tables.flatmap(lambda table: texts_of(table, extra_sections=ARRAYS)),
    st.dictionaries(keys, scalars | st.just(toml.REMOVED), min_size=1, max_size=3),
)
def test_a_toml_edit(before, values):
    assume_valid(before)
    after = toml_edit.set_values(before, values)
    wanted = values_of(before) | {key: repr(value) for key, value in values.items()}
    assert values_of(after) == {key: text for key, text in wanted.items() if text != repr(toml.REMOVED)}
    assert toml_edit.set_values(after, values) == after
    assert after.startswith(BYTE_ORDER_MARK) == before.startswith(BYTE_ORDER_MARK)
    if "\n" not in before.replace("\r\n", ""):
        assert "\n" not in after.replace("\r\n", "")
    if "\r" not in before:
        assert "\r" not in after
    old = toml.parse(before)
    if not any(isinstance(toml.lookup(old, key), list) for key in values):  # Its comments go with it.
        assert comments_in(after) == comments_in(before)
    if all(toml.lookup(old, key) is None and toml.line_of_key(before, key) is None for key in values):
        lines = (text.removeprefix(BYTE_ORDER_MARK).split("\n") for text in (before, after))
        assert keeps_in_order(next(lines)[:-1], next(lines))


def converge_and_revert(path, before, **settings):
    """Returns the file as the apply left it."""
    assume_valid(before)
    with tempfile.TemporaryDirectory() as directory:
        tree = Tree(Path(directory)).program(RUNTIME).write(TOOLKIT_CONFIG, "")
        original = tree.write(path, before.encode("utf-8", "surrogateescape")).contents()
        assert tree.apply(**settings).applied
        after = tree.read_bytes(path).decode("utf-8", "surrogateescape")
        assert comments_in(after) == comments_in(before)
        assert tree.plan(**settings).is_empty
        tree.revert()
        assert tree.contents() == original
    return after


def some_of(**values):
    return st.fixed_dictionaries(
        {},
        optional={
            key: value if isinstance(value, st.SearchStrategy) else st.just(value)
            for key, value in values.items()
        },
    )


toolkit_tables = some_of(
    **{
        ACCEPT_MOUNTS[0]: st.sampled_from([False, "true", "false"]),
        ACCEPT_ENVVAR[0]: st.sampled_from([True, False, "true"]),
        "nvidia-container-cli": some_of(**{"no-cgroups": True, "environment": ["A=b"]}),
        "nvidia-container-runtime": some_of(mode="auto", modes=some_of(cdi=some_of(**{"spec-dirs": ["/c"]}))),
    }
)


@seeded(25)
@given(toolkit_tables.flatmap(texts_of))
def test_the_toolkits_file(before):
    config = {
        ACCEPT_ENVVAR[0]: False,
        "nvidia-container-cli.no-cgroups": False,
        "nvidia-container-runtime.modes.cdi.default-kind": "k",
    }
    settings = {"device_list_strategy": "volume-mounts", "toolkit_config": config}
    after = converge_and_revert(TOOLKIT_CONFIG, before, **settings)
    wanted = {ACCEPT_MOUNTS: True} | {tuple(key.split(".")): config[key] for key in config}
    assert values_of(after) == values_of(before) | {key: repr(value) for key, value in wanted.items()}


CRI = ("plugins", "io.containerd.grpc.v1.cri")
RUNC = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}}
containerd_tables = st.builds(
    lambda top, cri, inner: {
        "version": 2,
        **top,
        CRI[0]: {CRI[1]: {**cri, "containerd": {**inner, "runtimes": {"runc": RUNC}}}},
    },
    some_of(root="/srv/c", debug={"level": "warn"}),
    some_of(sandbox_image="pause:3.10", cni={"conf_dir": "/mine"}),
    some_of(default_runtime_name="runc", snapshotter="native"),
)


@seeded(25)
@given(containerd_tables.flatmap(texts_of))
def test_containerds_file(before):
    after = converge_and_revert(CONTAINERD_CONFIG, before, default_runtime=True)
    nvidia = {**RUNC, "options": {"SystemdCgroup": True, "BinaryName": RUNTIME}}
    added = toml.leaves(
        {"default_runtime_name": "nvidia", "runtimes": {"nvidia": nvidia}}, (*CRI, "containerd")
    )
    assert values_of(after) == values_of(before) | {key: repr(value) for key, value in added}


pieces = ["\n", "\r\n", "a = 1", "\t", "# caf\udce9", "{{ end }}", "# BEGIN gpunode-other", "x # END gpunode"]
others_text = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
bodies = st.sampled_from(["", "b = 1\n", "[t]\n\nc = 2\n"])


@seeded(150)
@given(st.sampled_from(["", BYTE_ORDER_MARK]), others_text, others_text, bodies, bodies)
def test_a_marked_block(mark, above, below, first, second):
    once = blocks.put(mark + above, first)
    assert once.startswith(mark + above)
    assert blocks.put(once, first) == once
    # As an editor leaves it, with more below, and perhaps a mark before a block that opens the file.
    saved = mark + blocks.put(above, first) + below
    again = blocks.put(saved, second)
    (before, inside, after), old = blocks.split(again), blocks.split(saved)
    assert (before, inside.replace("\r\n", "\n"), after) == (old[0], second, below)
    assert blocks.put(saved, first) == saved
