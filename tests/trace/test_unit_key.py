import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.trace.unit_key import AccountKey, ItemHash, ItemIndex, Iteration, TaskName, Unit, UnitKey

task_names = st.from_regex(r"[a-z][a-z0-9_]{0,8}", fullmatch=True).map(TaskName)
item_segments = st.one_of(
    st.builds(ItemIndex, st.integers(0, 10**9)),
    st.builds(ItemHash, st.text("0123456789abcdef", min_size=16, max_size=16), st.integers(0, 3)),
)
iterations = st.builds(Iteration, st.integers(0, 10**6))
components = st.one_of(
    st.tuples(task_names),
    st.tuples(task_names, item_segments | iterations),
    st.tuples(task_names, item_segments, iterations),
)
unit_keys = st.lists(components, min_size=1, max_size=3).map(lambda parts: UnitKey(s for part in parts for s in part))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(unit_keys)
def test_printed_key_parses_to_equal_key(key):
    assert UnitKey.parse(str(key)) == key


def test_digest_of_decimal_digits_is_not_an_index():
    assert UnitKey.parse("rows[1234567890123456]")[-1] == ItemHash("1234567890123456")


@pytest.mark.parametrize("text", ["", "a/", "/a", "a[", "a[]", "a[-1]", "a[x]", "a[1][2]", "a[1]b", "[1]", "a[٣]"])
def test_malformed_address_is_rejected(text):
    with pytest.raises(ValueError, match="expected `task`"):
        UnitKey.parse(text)


def test_key_is_split_into_caller_and_task():
    key = UnitKey.parse("outer[2]/inner[3]")
    assert str(key.task) == "outer[2]/inner"
    assert str(key.caller) == "outer[2]"
    assert str(key.strip_items()) == "outer/inner"


@pytest.mark.parametrize(("ancestor", "expected"), [("ab", True), ("ab[2]", True), ("a", False), ("ab[1]", False)])
def test_containment_compares_whole_segments(ancestor, expected):
    assert UnitKey.parse("ab[2]/c").is_within(UnitKey.parse(ancestor)) is expected


def test_item_of_child_task_has_address_key_and_accounts():
    caller = Unit.for_task("outer").for_item(2, ItemHash("a" * 16, 1))
    unit = Unit.for_task("inner", caller).for_item(0, ItemHash("b" * 16))
    caller_key = f"outer[{'a' * 16}.1]"
    expected_accounts = ["", "outer", f"{caller_key}/", f"{caller_key}/inner"]

    assert str(unit) == "outer[2]/inner[0]"
    assert str(unit.key) == f"{caller_key}/inner[{'b' * 16}]"
    assert list(map(str, unit.accounts)) == expected_accounts
    assert tuple(map(AccountKey.parse, expected_accounts)) == unit.accounts
    assert Unit.parse(str(unit), unit.key_text) == unit


@pytest.mark.parametrize("supervisor", ["guard", "night watch", "a/b[1].#2"])
def test_supervisor_call_is_charged_to_its_supervisor(supervisor):
    item = Unit.for_task("inner", Unit.for_task("outer")).for_item(3, ItemHash("b" * 16))
    unit = item.for_supervisor_call(supervisor, 2)

    assert unit.key_text == f"outer/inner[{supervisor}.2]"
    assert unit.accounts == (*item.accounts, AccountKey.parse(f"outer/#{supervisor}"))
    assert Unit.parse(str(unit), unit.key_text) == unit


@pytest.mark.parametrize(("target", "expected"), [("a[1]/b", True), ("a/b", True), ("a[2]/b", False), ("a", False)])
def test_target_matches_exact_address_or_task_names(target, expected):
    assert UnitKey.parse("a[1]/b").matches(UnitKey.parse(target)) is expected
