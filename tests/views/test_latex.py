"""The LaTeX, through pdfLaTeX where there is one."""

import shutil
import subprocess

import pytest

from bench.views.files import write_tables
from bench.views.latex import latex
from bench.views.publisher import chapters_of
from bench.views.table import Table
from benchmarks.reference import REFERENCE

ODD = ["[a_b] 5% \\input{x} ~^<|>$#&", "é ž 北京 “q” ≥", "W" * 90, "some+long=name-" * 12, "*"]


def compiled(folder, body):
    """pdfLaTeX's log for an `article` with this body."""
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex on the PATH")
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable,graphicx}\begin{document}"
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
    tex, figure = (tmp_path / line for line in ended.out.splitlines())
    lines = [line for line in tex.read_text(encoding="utf-8").splitlines() if line.endswith("\\\\")]
    assert lines[0] == r"encoding & NE $\downarrow$ & $\Delta$ rope \\" and len(lines) == 3
    body = rf"\input{{{tex}}}\noindent\includegraphics{{{figure}}}"
    assert "Overfull" not in compiled(tmp_path, body)
    assert cli("paper", *choice, "--figures", "svg", "--to", "tables").out.endswith(".svg\n")
    refused = cli("paper", *choice, "--show", "verdikt", "--to", "tables")
    assert refused.status == 2 and "'verdict'" in refused.err
