"""Which person an id stood for at each point of the log, given its merges and erasures."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(slots=True)
class _Person:
    owner: str
    ids: set[str] = field(default_factory=set)
    merged_into: "_Person | None" = None
    is_forgotten: bool = False


class People:
    """It holds only the ids that a merge or an erasure has named."""

    def __init__(self) -> None:
        self._current: dict[str, _Person] = {}
        self._spans: list[tuple[str, int, _Person]] = []

    def merge(self, user_id: str, visitor_id: str, at: int) -> None:
        user, visitor = self._person(user_id), self._person(visitor_id)
        if visitor is user:
            return
        if visitor.owner != visitor_id:
            # A second login on a shared device takes the id, but not the first user's history.
            visitor.ids.remove(visitor_id)
            self._open(visitor_id, at, user)
            return
        visitor.merged_into = user
        user.ids, smaller = sorted((user.ids, visitor.ids), key=len, reverse=True)
        user.ids |= smaller

    def forget(self, user_id: str, at: int) -> None:
        person = self._person(user_id)
        person.is_forgotten = True
        for name in person.ids:
            self._open(name, at, _Person(name))

    def spans(self) -> Iterator[tuple[str, int, str | None]]:
        """(id, from where in the log, the id that its person goes by or None if forgotten)."""
        for name, start, person in self._spans:
            final = _final(person)
            yield name, start, None if final.is_forgotten else final.owner

    def _person(self, name: str) -> _Person:
        if name not in self._current:
            self._open(name, 0, _Person(name))
        return _final(self._current[name])

    def _open(self, name: str, start: int, person: _Person) -> None:
        person.ids.add(name)
        self._current[name] = person
        self._spans.append((name, start, person))


def _final(person: _Person) -> _Person:
    while person.merged_into is not None:
        person.merged_into = person.merged_into.merged_into or person.merged_into
        person = person.merged_into
    return person
