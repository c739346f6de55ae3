"""Published tables, such as news, from the command line."""

from backtester import Published, UsageError
from backtester.paths import to_path
from verify.cli.options import assignment
from verify.cli.table_files import read_table


def read_tables(texts: list[str] | None, decimal: str | None = None) -> dict[str, Published]:
    tables = {}
    for name, place in (assignment(text, "--table") for text in texts or ()):
        file, _, column = place.rpartition(":")
        if not (file and column) or name in tables:
            raise UsageError(
                "--table takes NAME=FILE:COLUMN, once for each name, where the column says when "
                f"a row became public. For example news=news.csv:published, not {name}={place}."
            )
        tables[name] = Published(read_table(to_path(file), [column], decimal), column)
    return tables
