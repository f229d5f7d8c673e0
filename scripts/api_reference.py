"""Writes the C reference, one HTML page, from the public headers: `make docs`.

A header is cut at its ruled comments into sections, and those into entries: a comment at the margin
with the declarations under it. Every name that is declared becomes a link wherever it is used.
"""

import html
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include" / "ferrule"
NUMERICS = HEADERS.parents[1] / "src" / "numerics"
ORDER = ["ferrule.h", "graph.h", "backend.h"]

NAME = r"\b(?:frl|FRL)_\w+"
COMMENT = r"/\*.*?\*/"
DECLARED = [
    rf"^#define ({NAME})",
    rf"^(?:FRL_API|FRL_FALLIBLE|typedef|static inline)\b[^(;{{]*?({NAME})\(",
    rf"^(?:}}|typedef [^(;{{]*?) ?({NAME});",
    rf"^ +({NAME}) =",
]
SCAFFOLDING = (
    r"^#ifdef __cplusplus\n.*\n#endif\n|^#(?:ifndef|define) FERRULE_.*\n|^#(?:include|endif).*\n"
)

STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; margin: 0; display: flex }
nav { position: sticky; top: 0; height: 100vh; overflow: auto; flex: 0 0 21em; font-size: 14px }
nav, main { padding: 1em 2em; box-sizing: border-box }
nav a { display: block } nav details a { margin-left: 1.2em; font-family: monospace }
main { min-width: 0; max-width: 62em }
pre { background: #8881; padding: .6em 1em; overflow: auto; margin: .3em 0 1.4em }
p { margin: .8em 0 .3em } i { color: #888; font-style: normal }
a { text-decoration: none } :target { background: #fd06 }
"""


@dataclass
class Entry:
    comment: str = ""
    code: str = ""

    def names(self) -> list[str]:
        bare = re.sub(COMMENT, "", self.code, flags=re.S)
        found = [match for pattern in DECLARED for match in re.finditer(pattern, bare, re.M)]
        return [match[1] for match in sorted(found, key=lambda match: match.start())]


@dataclass
class Section:
    title: str
    entries: list[Entry] = field(default_factory=list)


def sections_of(header: Path) -> list[Section]:
    text = re.sub(SCAFFOLDING, "", header.read_text(), flags=re.M)
    sections = [Section(header.name)]
    # A comment at the margin, or else lines up to the next, or to a blank one outside braces.
    for piece in re.findall(r"^/\*.*?\*/\n|^\S.*?\n(?=/\*|\n+\S|\n*\Z)|^\n", text, re.M | re.S):
        entries = sections[-1].entries
        if not entries or entries[-1].code or piece == "\n" or piece.startswith("/*"):
            entries.append(Entry())
        if not piece.startswith("/*"):
            entries[-1].code = piece.strip()
            continue
        comment = re.sub(r"^/\* |\s*\*/\n$|^ \* ?", "", piece, flags=re.M)
        if ruled := re.match(r"-+ (.*?) -+\s*", comment):
            sections.append(Section(ruled[1].replace("`", ""), [Entry(comment[ruled.end() :])]))
        else:
            entries[-1].comment = comment
    return sections


class Page:
    def __init__(self, sections: list[Section]) -> None:
        self.sections = sections
        # A struct's definition comes after its forward declaration, and so wins.
        self.homes = {
            name: e for section in sections for e in section.entries for name in e.names()
        }
        self.anchored: set[str] = set()

    def linked(self, text: str, entry: Entry | None = None) -> str:
        def link(match: re.Match[str]) -> str:
            name = match[0]
            if name not in self.homes:
                return name
            if self.homes[name] is not entry or name in self.anchored:
                return f'<a href="#{name}">{name}</a>'
            self.anchored.add(name)
            return f'<b id="{name}">{name}</b>'

        return re.sub(NAME, link, html.escape(text, quote=False))

    def entry(self, entry: Entry) -> Iterator[str]:
        for paragraph in filter(None, entry.comment.split("\n\n")):
            tag = "pre" if paragraph.startswith(" ") else "p"
            text = re.sub("`(.*?)`", r"<code>\1</code>", self.linked(paragraph))
            yield f"<{tag}>{text}</{tag}>"
        if entry.code:
            parts = re.split(f"({COMMENT})", entry.code, flags=re.S)
            code = "".join(
                f"<i>{self.linked(part)}</i>" if index % 2 else self.linked(part, entry)
                for index, part in enumerate(parts)
            )
            yield f"<pre>{code}</pre>"

    def contents(self) -> Iterator[str]:
        for number, section in enumerate(self.sections):
            title = html.escape(section.title)
            if title.endswith(".h"):
                yield f'<h3><a href="#section-{number}">{title}</a></h3>'
                title = "Basics"
            names = [n for e in section.entries for n in e.names() if self.homes[n] is e]
            links = "".join(f'<a href="#{name}">{name}</a>' for name in names if name.islower())
            if links:
                yield f"<details><summary>{title}</summary>{links}</details>"

    def lines(self) -> Iterator[str]:
        yield '<!doctype html><html lang="en"><meta charset="utf-8">'
        yield f"<title>Ferrule's C interface</title><style>{STYLE}</style><nav>"
        yield from self.contents()
        yield "</nav><main>"
        for number, section in enumerate(self.sections):
            tag = "h1" if section.title.endswith(".h") else "h2"
            yield f'<{tag} id="section-{number}">{html.escape(section.title)}</{tag}>'
            for entry in section.entries:
                yield from self.entry(entry)
        yield "</main></html>\n"


def main(target: Path) -> None:
    names = ORDER + sorted({path.name for path in HEADERS.glob("*.h")} - set(ORDER))
    headers = [*(HEADERS / name for name in names), *sorted(NUMERICS.glob("*.h"))]
    page = Page([section for header in headers for section in sections_of(header)])
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text("\n".join(page.lines()), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FILE.html")
    main(Path(sys.argv[1]))
