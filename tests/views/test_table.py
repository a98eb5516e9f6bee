import csv
import math

from markdown_it import MarkdownIt

from bench.views.table import Table, csv_text


def test_csv_cells_are_never_formulas_and_undefined_is_empty():
    text = csv_text(["a", "b", "c", "d"], [{"a": "=cmd()", "b": -0.5, "c": math.nan, "d": 'x,"y"'}])
    assert list(csv.reader(text.splitlines()))[1] == ["'=cmd()", "-0.5", "", 'x,"y"']


def test_markdown_cells_render_as_they_were_written():
    cells = ["a|b", "*x* _y_ is_like", "[link](url)", "`code` \\"]
    html = MarkdownIt().enable("table").render(Table("t", list("abcd"), [cells]).markdown())
    assert all(f"<td>{cell}</td>" in html for cell in cells)
