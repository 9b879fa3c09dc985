import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.errors import BadFileError
from gpunode.formats import toml, toml_edit


@pytest.mark.parametrize(
    ("before", "key", "after"),
    [
        ("a = false  # why\n", "a", "a = true  # why\n"),
        ("x = 1\n\n[t]\ny = 2\n", "a", "x = 1\na = true\n\n[t]\ny = 2\n"),
        ("[t]\r\ny = 2\r\n", "t.a", "[t]\r\ny = 2\r\na = true\r\n"),
        ("\ufeffx = 1\n", "a", "\ufeffx = 1\na = true\n"),
        ("x = 1", "a", "x = 1\na = true\n"),
        ("x = 1\na = 1", "a", "x = 1\na = true"),
        ('a = "true"\n', "a", "a = true\n"),
        ("", "t.u.a", "[t.u]\na = true\n"),
        ("t = {y = 2}\n", "t.a", "t = {y = 2,a = true}\n"),
        ("t.y = 2\n", "t.a", "t.y = 2\nt.a = true\n"),
        ("[t.u]\n[v]\n[t.w]\n", "t.x.a", "[t.u]\n[v]\n[t.w]\n\n[t.x]\na = true\n"),
        ("[t]\n\tx = 1\n\n# next\n[u]\n", "t.a", "[t]\n\tx = 1\n\ta = true\n\n# next\n[u]\n"),
        ("#a = false\nx = 1\n", "a", "#a = false\na = true\nx = 1\n"),
        ("x = 1\n[t]\n#a = false\n", "a", "x = 1\na = true\n[t]\n#a = false\n"),
        ("# file\n\n# of t\n[t]\n", "a", "# file\n\na = true\n# of t\n[t]\n"),
        ("x = 1\r\n[t]\ny = 1\n", "a", "x = 1\r\na = true\r\n[t]\ny = 1\n"),
        ("# caf\udce9\n", "a", "# caf\udce9\na = true\n"),
    ],
)
def test_only_the_needed_lines_change(before, key, after):
    assert toml_edit.set_values(before, {tuple(key.split(".")): True}) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[t.u.v]\r\n  a = 1  # why\r\nb = 2", "[t.u.v]\r\n  # why\r\nb = 2"),
        ("t = {u.b = 1, u.v.c = 2, u.v.a = [3, 4]}", "t = {u.b = 1, u.v.c = 2}"),
        ("t = {u = {v.a = 1,v.b = 2}, c = 3}", "t = {u = {v.b = 2}, c = 3}"),
    ],
)
def test_a_removed_key_leaves_its_comment_and_its_neighbours(before, after):
    assert toml_edit.set_values(before, {("t", "u", "v", "a"): toml.REMOVED}) == after


@pytest.mark.parametrize(
    ("text", "line"), [("a = 1\nb = \n", 2), ("[t]\n\n[t]\n", 3), ('a = 1\nb = """\nopen', 3)]
)
def test_a_syntax_error_names_its_line(text, line):
    with pytest.raises(BadFileError) as raised:
        toml.parse(text)
    assert raised.value.line == line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = 1\rb = 2\r", "ends in CR alone"),
        ("a = 1\r\nb = True\r\n", ":2: .*true or false, in lower case"),
        ("a = \u201cb\u201d", "left double quotation mark"),
        ("```toml\na = 1\n```", "Markdown fence"),
        ("\u00a0a = 1", "no-break space"),
        ("a = 1\n\ufeffb = 1", ":2: .*U.FEFF"),
        ("\na = {b = 1, # c\n}", ":2: |:3: "),
        ('a = "\\e"', "not valid TOML"),
    ],
)
def test_a_mistake_that_an_editor_hides_is_named(text, cause):
    with pytest.raises(BadFileError, match=cause):
        toml.parse_1_0(text)


def test_what_only_looks_like_toml_1_1_is_read():
    text = "a = {b = [1,], c = 2}\nd = \"\\\\e,}\"\ne = '\\x'  # ,}\n"
    assert toml.parse_1_0(text) == {"a": {"b": [1], "c": 2}, "d": "\\e,}", "e": "\\x"}


@pytest.mark.parametrize(("text", "key"), [("t = 1\n", ("t", "a")), ("[t]\na = 1\n", ("t",))])
def test_a_value_never_replaces_a_table_nor_a_table_a_value(text, key):
    with pytest.raises(BadFileError, match="table"):
        toml_edit.set_values(text, {key: True})


names = st.sampled_from(["a", "b", "io.c"])
paths = st.lists(names, min_size=1, max_size=3).map(tuple)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(paths, unique=True, max_size=5), paths)
def test_any_order_of_tables_keeps_every_line(tables, target):
    before = "".join(f"# about {n}\n[{toml.dotted(table)}]\n  k = {n}\n" for n, table in enumerate(tables))
    after = toml_edit.set_values(before, {(*target, "new"): "x"})
    assert dict(toml.leaves(toml.parse(after))) == {
        **dict(toml.leaves(toml.parse(before))),
        (*target, "new"): "x",
    }
    remaining = iter(after.splitlines())
    assert all(line in remaining for line in before.splitlines())
    assert toml_edit.set_values(after, {(*target, "new"): "x"}) == after
