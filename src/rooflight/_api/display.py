"""How a result shows itself at a prompt and in a notebook."""

from abc import ABC, abstractmethod

from rooflight.core.text import shorten
from rooflight.report.markdown import as_html

_LONGEST_REPR = 400


class Displayed(ABC):
    @property
    @abstractmethod
    def verdict(self) -> str:
        """The result in a sentence or two."""

    @abstractmethod
    def to_markdown(self) -> str:
        """What `--markdown` writes."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {shorten(self.verdict, _LONGEST_REPR)}>"

    def _repr_html_(self) -> str:
        return as_html(self.to_markdown())
