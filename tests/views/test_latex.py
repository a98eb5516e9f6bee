"""The LaTeX, through pdfLaTeX where there is one."""

import re
import shutil
import subprocess

import pytest

from bench.data.dataset import DATASETS
from bench.defaults import SUITE_FOLDER
from bench.plugins.encodings import ENCODINGS
from bench.records.records import About
from bench.results.tables import Tables
from bench.views.bibliography import bibliography, reference_for
from bench.views.files import write_tables
from bench.views.latex import latex
from bench.views.manuscript import protocol_paragraph, results_table
from bench.views.overall import SECOND_HAND_MEANING, overall_table
from bench.views.publisher import chapters_of
from bench.views.table import Table
from benchmarks.reference import REFERENCE
from tests.made_up import MemoryStore, add_table, made_up_record

ODD = ["[a_b] 5% \\input{x} ~^<|>$#&", "é ž 北京 “q” ≥", "W" * 90, "some+long=name-" * 12, "*"]


def compiled(folder, body, options=""):
    """pdfLaTeX's log for an `article` with this body."""
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex on the PATH")
    preamble = rf"\documentclass[{options}]{{article}}"
    preamble += r"\usepackage{booktabs,longtable,graphicx}\begin{document}"
    (folder / "paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def test_cells_give_no_commands():
    text = latex(Table("two\nlines", ["name", "NE ↓"], [["[a_b] 5% \\input{x}", "0.5"]]))
    assert text.startswith("% two lines\n")
    assert r"name & NE $\downarrow$ \\" in text
    assert r"{[}a\_b] 5\% $\backslash$input\{x\} & 0.5 \\" in text


def test_every_published_table_and_odd_text_compile_and_fit_the_page(tmp_path, reference_tables):
    odd = Table(ODD[0], ODD, [[text] * len(ODD) for text in ODD * 20])
    write_tables(reference_tables, chapters_of(reference_tables), tmp_path)
    published = [path.read_text(encoding="utf-8") for path in tmp_path.glob("*.tex")]
    assert len(published) >= 4
    assert "Overfull" not in compiled(tmp_path, "\n".join([latex(odd), *published]))


def test_paper_writes_the_chosen_rows_and_columns_with_a_vector_figure(cli, tmp_path):
    choice = ("--out", REFERENCE, "--datasets", "rhythm-hidden", "--encodings", "rope,siren-rope")
    ended = cli("paper", *choice, "--show", "NE,delta rope", "--to", "tables")
    *_, tex, figure = (tmp_path / line for line in ended.out.splitlines())
    lines = [line for line in tex.read_text(encoding="utf-8").splitlines() if line.endswith("\\\\")]
    assert lines[0] == r"encoding & NE $\downarrow$ & $\Delta$ rope \\" and len(lines) == 3
    body = rf"\input{{{tex}}}\noindent\includegraphics{{{figure}}}"
    assert "Overfull" not in compiled(tmp_path, body)
    assert cli("paper", *choice, "--figures", "svg", "--to", "tables").out.endswith(".svg\n")
    refused = cli("paper", *choice, "--show", "verdikt", "--to", "tables")
    assert refused.status == 2 and "'verdict'" in refused.err


def test_the_main_tables_protocol_and_references_make_a_two_column_paper(
    tmp_path, reference_tables
):
    data = {"rope": "su2021roformer", "ml-100k": "harper2015movielens"}
    rankings = reference_tables.overall
    tables = [results_table(ranking, ()) for ranking in rankings]
    references = {name: reference_for(ENCODINGS.get(name).paper) for name in ("rope", "t-rope")}
    references |= {"ml-100k": reference_for(DATASETS.get("ml-100k").citation)}
    references |= {"odd@": reference_for(ODD[0] + "}")}
    assert {name: references[name].key for name in data} == data
    (tmp_path / "references.bib").write_text(bibliography(references), encoding="utf-8")
    ending = r"\nocite{*}\bibliographystyle{plain}\bibliography{references}"
    body = "\n".join([protocol_paragraph(rankings, data), *tables, ending])
    compiled(tmp_path, body, "twocolumn")
    subprocess.run(["bibtex", "paper"], cwd=tmp_path, check=True, capture_output=True)
    log = compiled(tmp_path, body, "twocolumn")
    assert "Overfull" not in log and "too large" not in log
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(references)

    ranking, table = rankings[0], tables[0]
    rows = [line.split(" & ") for line in table.splitlines() if line.endswith("\\\\")][1:]
    assert len(rows) == len(ranking.standings)
    for column, board in enumerate(ranking.boards, start=1):
        cells = {row[0].partition(" (")[0]: row[column] for row in rows}
        best = max(board.cells, key=lambda name: board.cells[name].value.mean)
        assert (
            r"\textbf" in cells[best] and f"{board.cells[best].value.mean:.4f}"[1:] in cells[best]
        )
        marked = {name for name, cell in cells.items() if cell.endswith("$^{+}$")}
        assert marked == {name for name, cell in board.cells.items() if cell.verdict == "better"}


def test_every_known_reference_is_cited_by_an_encoding_or_a_data_set():
    citations = [cls.paper for _, cls in ENCODINGS.items()]
    citations += [dataset.citation for _, dataset in DATASETS.items()]
    known = re.findall(
        r"^@\w+\{(\w+),", (SUITE_FOLDER / "references.bib").read_text(), re.MULTILINE
    )
    assert set(known) <= {reference_for(citation).key for citation in set(citations)}


def test_a_ranking_marks_a_second_hand_encoding_and_says_what_that_means():
    sources = {"rope": "Su et al. 2021", "told": "Somebody 2026 (second-hand)"}
    records = [
        made_up_record(name, 0, 0.8, about=About(source=source)) for name, source in sources.items()
    ]
    (ranking,) = Tables(add_table(MemoryStore(), records)).overall
    table, paper = overall_table(ranking), results_table(ranking, ())
    assert [(row[0], row[-1]) for row in table.rows] == [("rope", ""), ("told", "second-hand")]
    assert "told (second-hand) &" in paper and "rope (" not in paper
    assert SECOND_HAND_MEANING in paper and SECOND_HAND_MEANING in table.notes
