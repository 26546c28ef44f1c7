from abc import ABC, abstractmethod
from collections.abc import Sequence


class Embedder(ABC):
    """What a `SkillBox` needs to search by meaning.

    Attributes:
        name: Vectors are cached under it, so it must change whenever they would.
    """

    name: str

    @abstractmethod
    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in order. They need not be normalised."""

    async def aclose(self) -> None:  # noqa: B027  Most embedders hold nothing.
        """Release what is open. The embedder opens it again if it is used again."""
