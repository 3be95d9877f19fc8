"""A recorded run keeps the definitions of the flows that it calls, so that editing one cannot break it."""

from node_engine.core.events import Source, now
from node_engine.core.flow import Flow
from node_engine.core.scope import current
from node_engine.core.values import clone, encode


class Reading:
    """One reading of a definition. Unless `past` is set, read it and `keep` it."""

    def __init__(self, url: str, called: bool) -> None:
        self.url, self.past = url, None
        scope = current.get() if called else None
        self._journal = scope.run.journal if scope else None
        if scope and self._journal:
            self._path, history = scope.name_call("source", url), scope.run.history
            if history and (source := history.sources.get(self._path)):
                self.past = clone(scope.run.questions.refill_at_once(source).definition)

    def keep(self, flow: Flow) -> None:
        """What is kept is the flow's own account of itself, which leaves out the keys that its file may hold."""
        if (journal := self._journal) and not self.past:
            definition = flow.definition
            last, journal.sources[self.url] = journal.sources.get(self.url), encode(definition)
            changed = last != journal.sources[self.url]
            journal.add(Source(now(), self._path, self.url, clone(definition) if changed else None))
