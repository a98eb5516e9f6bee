"""The tutorial's code and commands, in its order, on two small generated logs."""

import re
import shlex
from pathlib import Path

from tests.logs import ROOT, SMALL, event_frame

STAND_INS = {"ml-100k": "a.csv", "collegemsg": "b.csv"}
QUICKLY = (*SMALL, "--seeds", "1", "--rivals", "markov")


def steps():
    """The language and the text of each code block."""
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for name, file in STAND_INS.items():
        page = page.replace(name, file)
    return re.findall(r"```(\w+)\n(.*?)```", page.replace("\\\n", ""), re.DOTALL)


def test_the_tutorial_leads_from_a_file_to_a_table_and_a_place(cli, in_process, capsys):
    for seed, file in enumerate(STAND_INS.values()):
        event_frame(seed=seed).to_csv(file, index=False)
    published = ("--profile", "suite", "--datasets", "a.csv,b.csv", "--tasks", "next-item")
    published += ("--encodings", "rope", "--out", "results/reference")
    assert cli("run", *published, *QUICKLY).status == 0

    (_, encoding), *rest = steps()
    Path("session.py").write_text(encoding, encoding="utf-8")
    printed = []
    for language, text in rest:
        if language == "python":
            exec(text, {})
            printed.append(capsys.readouterr().out)
            continue
        words = shlex.split(text)[3:]
        outcome = cli(*words, *(QUICKLY if "--datasets" in words else ()))
        assert outcome.status == 0, outcome.err
        printed.append(outcome.out)

    _, leaderboards, comparison, by_session, _, entry, verified = printed
    assert "session-bonus" in leaderboards and "too few logs" in comparison.lower()
    assert "session-bonus {'after a pause'" in by_session
    assert "session-bonus" in Path("tables/main-next-item.tex").read_text(encoding="utf-8")
    assert re.search(r"session-bonus .*place [12] of 2", entry), entry
    assert "same" in verified
