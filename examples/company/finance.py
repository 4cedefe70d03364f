"""A month's spending by team, as CSV, from the audit lines of every machine. This needs `duckdb`.

python -m examples.company.finance 2026-12 audit/*.jsonl --output december.csv
"""

import argparse
import csv
import re
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb

# A call's last line has its whole cost. Taking one line for each id also drops lines sent twice.
QUERY = """
WITH latest AS (
    SELECT * REPLACE (usd::DECIMAL(38, 15) AS usd)
    FROM read_ndjson($files, columns = {
        event: 'VARCHAR', month: 'VARCHAR', team: 'VARCHAR', usd: 'VARCHAR',
        call_id: 'VARCHAR', adjustment_id: 'VARCHAR', revision: 'INTEGER',
        input_tokens: 'BIGINT', output_tokens: 'BIGINT'
    })
    WHERE month = $month AND event IN ('call admitted', 'call charged', 'spending adjusted')
    QUALIFY row_number() OVER (PARTITION BY call_id, adjustment_id ORDER BY revision DESC) = 1
)
SELECT
    team,
    count(call_id) AS calls,
    count(*) FILTER (event = 'call admitted') AS unfinished_calls,
    coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens,
    coalesce(sum(usd) FILTER (event = 'spending adjusted'), 0) AS adjustments_usd,
    sum(usd) AS total_usd
FROM latest GROUP BY team ORDER BY team
"""


def write_report(month: str, files: list[str], output: Path) -> None:
    with duckdb.connect() as database:
        result = database.execute(QUERY, {"month": month, "files": files})
        names, rows = [column[0] for column in result.description], result.fetchall()
    if not rows:
        raise LookupError(f"These files have no spending in {month}.")
    # Without a BOM, Excel reads the file in a local code page, and garbles names such as "Zürich".
    with output.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for team, *numbers in rows:
            writer.writerow([as_text(team), *(f"{Decimal(n).normalize():f}" for n in numbers)])


def as_text(name: str) -> str:
    """Put an apostrophe before any name that a spreadsheet might take for something else.

    Quotes do not help: "=1+1" would still run, "007" would be 7, and "MAR1" would be a date.
    """
    is_plain = name[:1].isalpha() and not re.search(r"[\d;\t]|^(true|false)\s*$", name, re.I)
    return name if is_plain else f"'{name}"


def month(text: str) -> str:
    return f"{datetime.strptime(text.strip(), '%Y-%m'):%Y-%m}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("month", type=month, help="in UTC, as in 2026-12")
    parser.add_argument("files", nargs="+", help="JSON lines, plain or gzipped")
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    try:
        write_report(options.month, options.files, options.output)
    except (duckdb.Error, LookupError, OSError) as error:
        sys.exit(str(error))
