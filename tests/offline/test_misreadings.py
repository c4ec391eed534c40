"""Files that could be read in a wrong way without a word. Each gives the right result, or names the cause."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import torchmc as mc


def lines(*rows):
    return "\n".join(rows) + "\n"


def at_times(first, second):
    return lines("episode,step,state,action,reward", f"1,{second},t,a,10", f"1,{first},s,a,0")


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31", "2024-02-01"),
        ("2024-01-01 9:00", "2024-01-01T13:00:00.5"),
        ("2024-10-27 02:30:00+02:00", "2024-10-27 02:10:00+01:00"),
    ],
)
def test_iso_times_give_the_order(save, times):
    assert mc.Episodes.read(save(at_times(*times))).reward.tolist() == [0, 10]


@pytest.mark.parametrize("times", [("2024-01-01 11:00:00 AM", "2024-01-01 01:00:00 PM"), ("31/01/24", "01/02/24")])
def test_other_times_are_refused(save, times):
    with pytest.raises(mc.InputError, match=r"line 2 .* a time such as 2024-01-31"):
        mc.Episodes.read(save(at_times(*times)))


def cut_in(state):
    whole = [row for e in range(40) for row in (f"{e},a,go,0,1,b,0,0", f"{e},b,go,{10 + e % 2},1,end,1,0")]
    cut = [f"{e},a,go,0,1,{state},0,1" for e in range(40, 80)]
    return lines("episode,state,action,reward,behavior_prob,next_state,terminated,truncated", *whole, *cut)


def test_a_cut_in_a_state_without_data_is_not_worth_nothing(save):
    assert mc.estimate(save(cut_in("b")), "uniform", gamma=1).value == approx(10.5)
    with pytest.raises(mc.InputError, match="does not say in what state"):
        mc.estimate(save(cut_in("NA")), "uniform", gamma=1)
    log = mc.Episodes.read(save(cut_in("elsewhere")))
    found = mc.estimate(log, "uniform", gamma=1)
    assert (found.blind_cuts, found.low) == (40, None) and "a guess" in found.declined
    assert mc.control(log, gamma=1, hold_out=0).v[0, 0] == approx(10.5, abs=1e-3)


@pytest.mark.parametrize("name", ["Episode #", "# episode", "(episode)"])
def test_punctuation_in_a_name(save, name):
    text = lines(f"{name},state,action,Reward ($),Done?", "1,s,a,1,0", "2,s,a,2,0", "1,s,a,3,1", "2,s,a,4,1")
    assert mc.Episodes.read(save(text)).reward.tolist() == [1, 3, 2, 4]


def test_a_model_whose_ends_go_by_another_name(save):
    def load(name):
        text = lines(f"state,action,next_state,prob,reward,{name}", "a,go,b,1,1,0", "b,go,a,1,5,1")
        return mc.MDP.load(save(text), start="a", gamma=1)

    assert mc.exact.solve(load("Terminated?")).value == 6
    with pytest.raises(mc.InputError, match="is terminate the terminated"):
        load("terminate")
    with pytest.warns(UserWarning, match="columns.terminated=NAME"):
        load("stop")


def test_a_dot_among_semicolons_may_set_off_thousands(save):
    path = save(lines("episode;state;action;reward", "1;s;a;1.200", "1;s;a;950"))
    with pytest.raises(mc.InputError, match=r"line 2 .* decimal="):
        mc.Episodes.read(path)
    assert [mc.Episodes.read(path, decimal=mark).reward[0] for mark in ".,"] == [1.2, 1200]


def test_an_episode_is_unfinished_only_where_the_log_stops(save):
    head, before, after = "episode,state,action,reward,done", "1,s,a,1,1", "3,s,a,1,1"
    for middle in "2,s,a,1,0", "99,s,a,1,0":
        assert not mc.Episodes.read(save(lines(head, before, middle, after))).unfinished.any()
    parts = [save(lines(head, before, "2,s,a,1,0"), "a.csv"), save(lines(head, after), "b.csv")]
    assert not mc.Episodes.read(parts).unfinished.any()
    assert mc.Episodes.read(parts, files="separate").unfinished.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["1,s,a,1", "NA,s,a,2"], {}, "line 3 .* episode is 'NA'"),
        (["1,s,a,1", "Total,-,-,1"], {}, "line 3 .* row of totals"),
        (["1,s,a,1"], {"one_step": "no"}, "must be true or false"),
        (["1,s,a,1"], {"names": "state"}, "must list every column"),
        (["1,s,a,1"], {"encoding": "ansi-ish"}, "Name one such as"),
    ],
)
def test_refusals(save, rows, options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.Episodes.read(save(lines("episode,state,action,reward", *rows)), **options)


def test_stray_spellings_of_an_action(save):
    head = "episode,state,action,reward,behavior_prob"
    with pytest.raises(mc.InputError, match="Call and call"):
        mc.estimate(save(lines(head, "1,s,call,1,1", "2,t,Call,1,1")), "uniform", gamma=1)
    with pytest.warns(UserWarning, match="line 3 .* the action is NA"):
        mc.Episodes.read(save(lines(head, "1,s,0,1,1", "2,t,NA,1,1")))


@pytest.mark.parametrize(("state", "encoding"), [("cœur", "cp1252"), ("状态", "gbk")])
def test_a_spreadsheets_own_encoding(save, state, encoding):
    path = save(
        lines("episode,state,action,reward", f"1,{state},a,1", "\u3000,,," * (encoding == "gbk")), encoding=encoding
    )
    assert mc.Episodes.read(path, encoding=encoding).states == (state,)


def test_a_long_note_in_a_file_that_needs_tidying(save):
    path = save(lines("Export", "episode,state,action,reward,note", "1,s,a,7," + "x" * 200_000))
    assert mc.Episodes.read(path).reward.tolist() == [7]


def test_one_fraction_in_a_column_of_objects_is_kept():
    reward = np.array([1, 0.4, *[1] * 5000], object)
    frame = pd.DataFrame({"episode": 0, "state": 0, "action": 0, "reward": reward})
    assert mc.Episodes.read(frame).reward[:3].tolist() == [1, 0.4, 1]


def test_a_policy_with_a_column_for_each_action_is_refused(save):
    with pytest.raises(mc.InputError, match="a column for each action"):
        mc.Policy.load(save(lines("state,a,b", "s,0.3,0.7", "t,0.5,0.5")))


@pytest.mark.parametrize("name", ["p.json", "p.ndjson", "p.jsonl.gz", "p.pq", "p.tsv.gz"])
def test_what_is_written_under_a_suffix_is_read_under_it(tmp_path, name):
    mc.Policy([[0.25, 0.75]], ("s",), ("a", "b")).write(tmp_path / name)
    assert mc.Policy.load(tmp_path / name).prob.tolist() == [[0.25, 0.75]]


def test_a_policy_acts_only_on_its_own_states():
    policy = mc.Policy([[1, 0], [0, 1]], range(2), range(2))
    assert [policy.act(seen) for seen in (np.array(1), 1.0, True, "1")] == [1] * 4
    for seen in 1.7, None:
        with pytest.raises(mc.InputError, match="no action for state"):
            policy.act(seen)


def test_a_primed_state_is_the_next_one(save):
    log = mc.Episodes.read(save(lines("episode,S,A,R,S'", "1,x,go,1,y")))
    assert (log.states[log.state[0]], log.states[log.final_state[0]]) == ("x", "y")


def test_values_that_are_still_growing_draw_a_warning(save):
    rows = "1,s,go,1,0.5,0", "1,s,stop,0,0.5,1"  # going on pays 1 for ever
    log = mc.Episodes.read(save(lines("episode,state,action,reward,behavior_prob,done", *rows)))
    with pytest.warns(UserWarning, match="has not settled"):
        mc.control(log, gamma=1, hold_out=0)
