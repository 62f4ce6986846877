"""Tables for a notebook, in which users' text stays text."""

from collections.abc import Sequence
from html import escape

from lipscope.runtime.text import printable


def html_table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. The classes keep MathJax from reading dollar signs."""

    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"

    head, body = line(rows[0], "th"), "".join(line(row, "td") for row in rows[1:])
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(printable(caption))}</p>{table}</div>'
