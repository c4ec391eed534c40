import contextlib
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import LOG_L, small_mdp, steps_of

import torchmc as mc

HEADER, *ROWS = LOG_L.splitlines()
SEMICOLONS = LOG_L.replace(",", ";").replace(".", ",")


def assert_is_log_l(source, **options):
    log = mc.Episodes.read(source, **options)
    assert steps_of(log) == [[(0, 0, 1), (1, 1, 2)], [(0, 1, 4)], [(0, 0, 0), (1, 0, 3)]]
    assert log.target_prob.tolist() == [0.8, 0.2, 0.2, 0.8, 0.8] and not log.cut.any()


def lines(*rows):
    return "\n".join(rows) + "\n"


def without(*columns, text=LOG_L):
    return lines(
        *(",".join(cell for i, cell in enumerate(row.split(",")) if i not in columns) for row in text.splitlines())
    )


AS_SAVED = {
    "tabs": LOG_L.replace(",", "\t"),
    "pipes": LOG_L.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": LOG_L.replace("0.5", '"0,5"').replace("0.8", '"0,8"').replace("0.2", '"0,2"'),
    "byte-order mark": "\ufeff" + LOG_L,
    "windows": LOG_L.replace("\n", "\r\n"),
    "old mac": LOG_L.replace("\n", "\r"),
    "mixed line ends": LOG_L.replace("\n", "\r\n", 2),
    "no last line end": LOG_L.rstrip(),
    "titles": "Episodes, by state; März\n\n,,,,,,\n" + LOG_L,
    "a title of two lines": '"Export\nof today",,\r\n\r\n' + LOG_L.replace("\n", "\r\n"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": lines("", HEADER, "", ROWS[0], ",,,,,,", "   ", *ROWS[1:], "", ",,,,,,"),
    "case and spacing": lines("Episode ID, STEP ,State,Action,Reward,Behaviour Prob,Target-Prob", *ROWS),
    "padding": LOG_L.replace(",", " , "),
    "all quoted": lines(*('"' + row.replace(",", '","') + '"' for row in LOG_L.splitlines())),
    "ids as floats": LOG_L.replace("\n1,0", "\n1.0,0.0").replace("x,1,", "x,1.0,"),
    "percentages": LOG_L.replace("0.8", "80%").replace("0.2", "20 %"),
    "trailing separator": LOG_L.replace("\n", ",\n"),
    "trailing separator in the rows only": lines(HEADER, *(row + "," for row in ROWS)),
    "accents and Chinese": LOG_L.replace(",x,", ",à jeun,").replace(",y,", ",状态,"),
    "notes with line breaks": lines(HEADER + ",note", *(row + ',"a, ""b""\nc"' for row in ROWS)),
    "shuffled": lines(HEADER, *(ROWS[i] for i in (4, 2, 1, 3, 0))),
    "interleaved, with no step": without(1, text=lines(HEADER, *(ROWS[i] for i in (0, 3, 2, 1, 4)))),
    "only a step counter": without(0),
    "only a done flag": lines(
        *(f"{row},{done}" for row, done in zip(without(0, 1).splitlines(), ["Done", "no", "TRUE", "1.0", "0", "yes"]))
    ),
    "times as steps": lines(
        HEADER,
        *(
            row.replace(",0,", ",2026-01-09 08:00:00,", 1)
            if row[2] == "0"
            else row.replace(",1,", ",2026-01-10 07:00:00,", 1)
            for row in ROWS
        ),
    ),
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_people_save_them(save, text):
    assert_is_log_l(save(text, "l'export [1] 日志.csv"))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings_are_an_option(save, encoding):
    path = save(LOG_L.replace(",x,", ",café,").replace(",y,", ",thé,"), encoding=encoding)
    with pytest.raises(mc.InputError, match="not utf-8 text"):
        mc.Episodes.read(path)
    assert_is_log_l(path, encoding=encoding)


def test_other_formats_frames_and_several_files(save, tmp_path):
    frame = pd.read_csv(save(LOG_L))
    assert_is_log_l(frame)
    assert_is_log_l(frame.astype({"state": "category"}))
    assert_is_log_l(save("\n".join(map(json.dumps, frame.to_dict("records"))), "log.jsonl"))
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(LOG_L.encode()))
    assert_is_log_l(tmp_path / "log.csv.gz")
    save(lines(HEADER, *ROWS[:1]), "part1.csv")
    save(lines(HEADER, *ROWS[1:]).replace(",", ";"), "part2.csv")
    assert_is_log_l(tmp_path / "part*.csv")


def test_ids_that_recur_in_another_file_are_not_guessed_at(save):
    for text in LOG_L, without(1):
        files = [save(text, "monday.csv"), save(text, "tuesday.csv")]
        with pytest.raises(mc.InputError, match=r"line 2 of .*tuesday.csv.*files=separate"):
            mc.Episodes.read(files)
        assert len(mc.Episodes.read(files, files="separate")) == 6


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_rollouts_export_to_the_same_format(tmp_path, suffix):
    for mdp in small_mdp(0, max_steps=3), mc.envs.blackjack():
        log = mc.rollout(mdp, "uniform", episodes=200)
        log.write(tmp_path / f"log.{suffix}")
        again = mc.Episodes.read(tmp_path / f"log.{suffix}")
        for name in "reward", "behavior_prob", "length", "cut", "unfinished":
            assert getattr(again, name).tolist() == getattr(log, name).tolist()
        for name in "state", "final_state":
            assert [str(again.states[s]) for s in getattr(again, name)] == [
                str(log.states[s]) for s in getattr(log, name)
            ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x,1,4,0.5", "x,1,four,0.5", "line 7 .* reward is 'four'"),
        ("x,1,4,0.5", "x,1,,0.5", "line 7 .* reward is empty"),
        ("x,1,4,0.5", "x,1,NaN,0.5", "line 7 .* reward is 'NaN'"),
        ("x,1,4,0.5", ",1,4,0.5", "line 7 .* state is empty"),
        ("x,1,4,0.5", "x,1,4,-0.693", "line 7 .* looks like a logarithm"),
        ("x,1,4,0.5", "x,1,4,0", "line 7 .* above 0"),
        ("x,1,4,0.5", "x,1,4,1.2", "line 7 .* at most 1"),
        ("x,1,4,0.5", "x,1,4,", "line 7 .* behavior_prob is empty"),
        ("x,1,4,0.5", "x,4,0.5", "line 7 .* fewer cells"),
        ("x,1,4,0.5", "x,1,4,5,0.5", "line 7 .* more cells"),
        ("x,1,4,0.5", 'x,1,"4,5",0.5', "line 7 .* one decimal mark"),
        ("3,1,y", "3,0,y", "line 9 .* has that step on line 8"),
        ("3,1,y", "3,2,y", "line 9 .* The step before it is not in the log"),
        ("2,0,x", "2,4,x", "line 7 .* others begin at 0"),
        ("reward", "payoff", "line 3 .* no column for: reward.*columns.reward=NAME"),
        ("target_prob", "Reward", "reward and Reward could each be the reward"),
        ("y,0,3,0.5,0.8\n", "y,0,3,0.5,0.8\nTotal,,,,10,,\n", "line 10 "),
    ],
)
def test_l2_errors_name_the_line(save, old, new, message):
    with pytest.raises(mc.InputError, match=message):
        mc.Episodes.read(save(lines("Title", "", HEADER, *ROWS[:2], "", *ROWS[2:]).replace(old, new)))


def test_l2_two_certain_actions_draw_a_warning(save):
    with pytest.warns(UserWarning, match="line 4 .* state x has a second action logged with probability 1"):
        mc.Episodes.read(save(LOG_L.replace("0.5", "1")))


def test_thousands_are_read_only_where_the_file_settles_the_mark(save):
    assert mc.Episodes.read(save(SEMICOLONS.replace("x;1;4", "x;1;1.234"))).reward[2] == 1234
    assert mc.Episodes.read(save(LOG_L.replace("x,1,4", 'x,1,"−1,234"'))).reward[2] == -1234
    open_question = save("state;action;reward;done\nx;0;1,234;1\n")
    with pytest.raises(mc.InputError, match=r"line 2 .* thousands or decimals"):
        mc.Episodes.read(open_question)
    assert mc.Episodes.read(open_question, decimal=",").reward[0] == 1.234


def test_l1_the_last_step_counts(save):
    log = save("state,action,reward,next_state,done,behavior_prob,target_prob\nx,0,5,,1,0.5,0.5\n")
    assert mc.estimate(log, gamma=1).value == 5


def test_l4_the_ai_clinicians_closing_row(save):
    path = save("1,12,3,0,0.5,0.5,3,77\n2,40,1,0,0.5,0.5,1,77\n3,752,0,100,0,0,0,77\n")
    names = ["step", "state", "action", "reward", "behaviour", "target_prob", "best", "stay"]
    with pytest.raises(mc.InputError, match=r"line 3 .* rewards=on_arrival"):
        mc.Episodes.read(path, names=names)
    log = mc.Episodes.read(path, names=names, rewards="on_arrival")
    assert (log.steps, log.actions, mc.estimate(log, gamma=0.99).value) == (2, ("1", "3"), approx(99))


def test_l6_labels_and_ids_survive(save):
    log = mc.Episodes.read(
        save(
            "episode,state,action,reward\n241561760,007,None,1\n241561761,7,NA,2\n9007199254740993,7,NA,2\n9007199254740992,7,NA,2\n"
        )
    )
    assert (len(log), log.states, log.actions) == (4, ("007", "7"), ("NA", "None"))


def test_the_seldonian_and_open_bandit_layouts(save):
    assert (
        len(
            mc.Episodes.read(
                save("0,3,1,0,0.25\n0,4,1,1,0.25\n1,3,0,1,0.25\n"), names=["episode_index", "O", "A", "R", "pi_b"]
            )
        )
        == 2
    )
    bandit = save(
        ",timestamp,item_id,position,click,propensity_score,f0,f1\n0,2019-11-24,5,1,0,0.1,ab,cd\n1,2019-11-24,5,1,1,0.2,ab,ef\n"
    )
    log = mc.Episodes.read(
        bandit, one_step=True, columns={"state": ["f0", "f1", "position"], "action": "item_id", "reward": "click"}
    )
    assert (log.states, log.behavior_prob.tolist()) == (("ab|cd|1", "ab|ef|1"), [0.1, 0.2])


def test_a_log_with_no_boundary_is_refused(save):
    with pytest.raises(mc.InputError, match="marks where an episode ends"):
        mc.Episodes.read(save("State,Action,NextState,Reward\ns1,up,s2,0\n"))


def test_flat_and_padded_arrays():
    flat = mc.Episodes.from_arrays(
        observations=[5, 6, 5], actions=[0, 1, 1], rewards=[1.0, 2, 3], terminals=[0, 0, 1], timeouts=[0, 1, 0]
    )
    state, action = np.array([[5, 6, 6], [5, 6, -1]])[..., None], np.array([[0, 1], [1, -1]])[..., None]
    padded = mc.Episodes.from_arrays(
        state=state, action=action, reward=[[1, 2], [3, np.nan]], length=[[2], [1]], terminated=[0, 1]
    )
    for log in flat, padded:
        assert (steps_of(log), log.cut.tolist()) == ([[(0, 0, 1), (1, 1, 2)], [(0, 1, 3)]], [True, False])
    assert padded.final_state.tolist() == [1, 1]


def test_an_array_target_is_indexed_by_whole_number_labels(save):
    log = save("state,action,reward,behavior_prob,done\n3,2,1,0.5,1\n3,1,5,0.5,1\n")
    assert mc.estimate(log, [[1, 0, 0]] * 3 + [[0, 0.25, 0.75]], gamma=1).estimates["ordinary"] == approx(2)


def test_text_that_looks_like_a_formula_stays_text_and_comes_back(tmp_path):
    labels = ("=1+1", "-1", "'=2", "@a", 'say "x", y')
    mc.Policy(np.ones((5, 1)), labels, ("+1",)).write(tmp_path / "policy.csv")
    assert (tmp_path / "policy.csv").read_text().splitlines()[1:3] == ["'=1+1,'+1,1.0", "-1,'+1,1.0"]
    assert set(mc.Policy.load(tmp_path / "policy.csv").states) == set(labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,0,0.5\nx,1,0.6\n", "line 2 .* sum to 1.1"),
        ("x,0,0.5\nx,0,0.5\n", "line 3 .* same state and action"),
        ("x,0,\n", "line 2 .* empty"),
    ],
)
def test_a_bad_policy_file(save, text, message):
    with pytest.raises(mc.InputError, match=message):
        mc.Policy.load(save("state,action,prob\n" + text))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, len(LOG_L)), st.integers(0, 3), st.text("\n\r,;\"'.0x-e \t\0é", max_size=3)),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_file_is_read_whole_or_refused(tmp_path_factory, edits):
    text = LOG_L
    for at, dropped, put in edits:
        text = text[:at] + put + text[at + dropped :]
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_bytes(text.encode())
    with contextlib.suppress(mc.InputError):
        log = mc.Episodes.read(path)
        assert log.steps == 5 or '"' in text


@pytest.mark.parametrize(("logged", "wanted"), [("UP", "up"), ("up", "Up"), ("up.", "up")])
def test_an_action_typed_two_ways_is_not_given_probability_zero(save, logged, wanted):
    log = save(f"state,action,reward,behavior_prob,done\nx,up,1,0.5,1\ny,{logged},1,0.5,1\n")
    with pytest.raises(mc.InputError, match="Spell them alike"):
        mc.estimate(log, save(f"state,action\nx,up\ny,{wanted}\n", "policy.csv"), gamma=1)


def test_frames_with_bins_and_time_spans_and_old_gyms_flag(save):
    frame = pd.read_csv(save(LOG_L))
    assert_is_log_l(
        frame.assign(state=pd.cut((frame.state == "y") * 10 + 1, [0, 5, 20]), step=pd.to_timedelta(frame.step, "h"))
    )
    log = mc.Episodes.read(save("state,action,reward,done,TimeLimit.truncated\n0,0,1,1,1\n0,0,1,1,0\n"))
    assert log.cut.tolist() == [True, False]


def test_interleaved_episodes_under_an_unknown_id_are_not_split_by_position(save):
    rows = ["ann,0,0,1,0", "bo,0,1,2,0", "ann,1,0,3,1", "bo,1,1,4,1"]
    path = save(lines("patient,state,action,reward,done,row", *(f"{row},{i}" for i, row in enumerate(rows))))
    with pytest.raises(mc.InputError, match=r"line 3 .* columns\.episode=patient"):
        mc.Episodes.read(path)
    assert mc.Episodes.read(path, columns={"episode": "patient"}).reward.tolist() == [1, 3, 2, 4]
    assert mc.Episodes.read(path, columns={"episode": ""}).length.tolist() == [3, 1]
    together = save(
        lines("patient,state,action,reward,done,row", *(f"{row},{i}" for i, row in enumerate(sorted(rows))))
    )
    assert mc.Episodes.read(together).length.tolist() == [2, 2]
