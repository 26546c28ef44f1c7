from agentskills.models._base import ChatModel


class ModelWrapper(ChatModel):
    """Stands in for a model for one request, under that model's name."""

    def __init__(self, inner: ChatModel) -> None:
        self.inner = inner
        self.name: str = getattr(inner, "name", type(inner).__name__)
