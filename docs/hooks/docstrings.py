"""Prepare the docstrings for the API reference."""

import re

import griffe


def with_options(template: str, filled: str) -> str:
    """Return the docstring as it is after import, with its options as a Markdown list."""
    before, after = template.split("{options}")
    options = filled.removeprefix(before).removesuffix(after).splitlines()
    items = (re.sub(r"^([a-z_]+):", r"`\1`:", option.strip()) for option in options)
    return before + "".join(f"\n        - {item}" for item in items) + after


class ForTheSite(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is None:
            return
        text = obj.docstring.value
        if text.startswith("Internal:"):
            obj.docstring = None  # a member with no docstring is left out
            return
        if obj.is_function and re.search(r"^ +\{options\}$", text, re.MULTILINE):
            text = with_options(text, griffe.dynamic_import(obj.path).__doc__)
        # Griffe shows doctests as code only under the plural heading.
        text = re.sub(r"^Example:$", "Examples:", text, flags=re.MULTILINE)
        obj.docstring.value = re.sub(r"docs/([\w/-]+\.md)", r"[\1](../../\1)", text)
