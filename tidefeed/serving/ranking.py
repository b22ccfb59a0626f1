"""The stages that the trained models take part in: their candidates, and the scores."""

from tidefeed.models import stages
from tidefeed.models.online.pool import Reach
from tidefeed.serving.scope import Scope


def consult(scope: Scope, reach: Reach, length: int) -> None:
    """Add the sequence model's candidates to the shortlist."""
    memory, model = scope.memory, scope.memory.model
    if not model.is_active or (memory.notes.versions and not versions(scope)):
        return
    if stages.encode(model.transformer, memory.work, scope.asker):
        items = model.near(memory.work[0]["mixing"]["activations"]["query"], reach.allowed)
        stages.nominate(model.transformer, memory.work, reach, items, min(3 * length, 200))


def rank(scope: Scope) -> None:
    """Fill the sheet's chances for a shortlist that is not empty."""
    memory = scope.memory
    stages.rank(memory.tables, memory.work, memory.model.transformer, scope.asker)


def versions(scope: Scope) -> list[str]:
    """The model versions that have a say in this list."""
    memory = scope.memory
    latest = memory.notes.versions[-1:] if memory.model.is_active else []
    return [version.name for version in latest if scope.placement.uses(version.model)]
