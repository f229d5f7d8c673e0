"""Files of the checkout that the tests compare, or on request rewrite."""

import os
from pathlib import Path


def assert_pinned(path: Path, text: str) -> None:
    if os.environ.get("FERRULE_UPDATE_PINS"):
        path.write_text(text)
    assert text == path.read_text(), "if the change is meant, run this with FERRULE_UPDATE_PINS=1"
