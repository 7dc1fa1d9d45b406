"""MkDocs hooks that make the README the site's home page."""

import re
from pathlib import Path

from mkdocs.structure.files import File

README = Path(__file__).parents[2] / "README.md"


def on_files(files, config):
    text = re.sub(r'(\]\(|src=")docs/', r"\1", README.read_text(encoding="utf-8"))
    files.append(File.generated(config, "index.md", content=text))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../README.md", "](index.md")
