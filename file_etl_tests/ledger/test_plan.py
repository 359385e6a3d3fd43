"""The one rule, as a pure function."""

import dataclasses
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact, plan
from file_etl.ledger.planning import plan_for
from file_etl.ledger.states import State
from file_etl.warehouse.modes import MODES

FEED = SimpleNamespace(tables={"t": None})
APPEND, REPLACE, MERGE = (MODES[name](FEED) for name in ("append", "replace", "merge"))


def delivery(number, state, day=1, name="a", resent="refuse", **more):
    blank = dict.fromkeys(field.name for field in dataclasses.fields(Delivery))
    known = {"id": number, "feed": "t", "state": State(state), "rank_at": day, "identity": name, "resent": resent}
    return Delivery(**blank | known | more)


def ids(deliveries):
    return [delivery.id for delivery in deliveries]


def test_a_newer_file_takes_the_place_of_the_one_in_effect():
    result = plan([delivery(1, "loaded")], [Fact(Event.READ, delivery(2, "archived"))], REPLACE)
    assert ids(result.take_out) == [1]
    assert ids(result.put_in) == [2]


def test_a_late_file_changes_no_table():
    result = plan([delivery(1, "loaded", day=2)], [Fact(Event.READ, delivery(2, "archived", day=1))], REPLACE)
    assert result.take_out == result.put_in == []
    assert [ids(pair) for pair in result.supersede] == [[2, 1]]


def test_backing_out_a_correction_brings_back_all_that_it_displaced():
    exports = [delivery(n, "superseded", resent="append") for n in (1, 2, 3)]
    result = plan(exports, [Fact(Event.BACKED_OUT, delivery(4, "loaded", resent="replace"))], APPEND)
    assert ids(result.returning) == [1, 2, 3]


def test_a_file_that_is_passed_over_displaces_nothing():
    others = [delivery(1, "superseded"), delivery(2, "superseded", passed_over=True)]
    assert ids(plan(others, [Fact(Event.BACKED_OUT, delivery(3, "loaded"))], REPLACE).put_in) == [1]


HISTORY = st.lists(
    st.tuples(st.sampled_from(State), st.integers(1, 3), st.sampled_from("ab"), st.sampled_from(["append", "replace"]))
)


@given(HISTORY, st.sampled_from([APPEND, REPLACE, MERGE]))
def test_once_a_plan_is_applied_the_next_is_empty(history, mode):
    before = [delivery(number, *rest) for number, rest in enumerate(history)]
    first = plan(before, [], mode)
    states = {d.id: State.LOADED for d in first.put_in} | {d.id: State.SUPERSEDED for d, _ in first.supersede}
    second = plan([dataclasses.replace(d, state=states.get(d.id, d.state)) for d in before], [], mode)
    assert second.take_out == second.put_in == second.supersede == []


def test_a_plan_fetches_no_more_of_a_long_history_than_of_a_short_one(project):
    def fetched_for_a_back_out(locked):
        rows = []
        select = locked.ledger.select
        locked.ledger.select = lambda *args, **options: rows.extend(found := select(*args, **options)) or found
        [last] = locked.ledger.last_found("t", State.LOADED)
        rows.clear()
        plan_for(locked.ledger, locked.mode, [Fact(Event.BACKED_OUT, last)])
        return len(rows)

    project.feed(mode="replace")
    counts = []
    for number in range(30):
        project.load(f"{number}.csv", f"v\n{number}\n")
        project.do(fetched_for_a_back_out)
        counts.append(project.returned)
    assert counts[-1] == counts[4]
