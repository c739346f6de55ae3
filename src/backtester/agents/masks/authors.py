"""Text that the world did not write.

Its type says so, since a table's column may have any name and its cells may hold anything.
"""


class EngineText(str):
    """A refusal or a reason. It has no word in capitals but symbols, and its figures are real."""


class Memo(str):
    """The agent's, and redacted already."""


class OwnId(str):
    """An order's id as the agent chose it, and redacted already."""
