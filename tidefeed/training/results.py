"""What a refresh tells its caller."""

from msgspec import Struct


class ModelResult(Struct):
    model: str
    refusal: str | None = None  # why no new version was put to use
    version: str | None = None
    events: int = 0  # that it was trained on
    ndcg: float | None = None  # at 10, of the model alone, on the held-out events
    live_ndcg: float | None = None  # the same for the version that was in use
    device: str | None = None
    seconds: float = 0.0

    @property
    def summary(self) -> str:
        if self.refusal:
            return f"No new {self.model} was put to use: {self.refusal}."
        before = "" if self.live_ndcg is None else f", against {self.live_ndcg:.4f} before"
        return (
            f"Trained {self.model} {self.version} on {self.events:,} events "
            f"({self.seconds:.0f} s, {self.device}). Held-out NDCG@10: {self.ndcg:.4f}{before}."
        )


class TrainResult(Struct, frozen=True):
    activated: bool  # whether any model has a new version
    models: dict[str, ModelResult]
    seconds: float

    @property
    def summary(self) -> str:
        lines = [result.summary for result in self.models.values()]
        return "\n".join(lines) or "Nothing was trained: `training.models` is empty."
