import csv
import io

import pytest

from app.base.exports import csv_text, markdown_table


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_spreadsheet_runs_no_cell(text):
    _, row = csv.reader(io.StringIO(csv_text(["a", "b"], [[text, -1.5]])))
    assert row == [f"'{text}", "-1.5"]


def test_text_cannot_leave_its_markdown_cell():
    _, _, row = markdown_table(["a"], [["x | <b>[y](z)\n@all"]]).splitlines()
    assert not set(row[1:-1]) & set("|<>[]@")
