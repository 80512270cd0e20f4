"""The stored state of stale-approval detection: which files each question depends on, and which of them changed.

A file name is relative to the project root, or absolute outside it. A fingerprint ends in `:CONTENT`, where CONTENT
identifies the file's content. An absent file has the empty fingerprint.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from nika.trace.unit_key import UnitKey

# By file name, the content that was reviewed. An entry is removed when the file has that content again.
ChangedFiles = dict[str, str]


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A task upstream of a question, and the files that its result may depend on."""

    task: str  # its printed key; items below the question's own workflow share one source
    patterns: tuple[str, ...] = ()  # of a process: all that it could read
    files: tuple[str, ...] = ()  # of a tool: what it did read
    changed: ChangedFiles = {}

    @property
    def id(self) -> str:
        """Its key in `ReviewState.sources`."""
        return f"{'process' if self.is_process else 'tool'} {self.task}"

    @property
    def is_process(self) -> bool:
        """Whether it stands for the task's processes. Its tools' reads are a separate source."""
        return bool(self.patterns)

    @property
    def task_path(self) -> UnitKey:
        """The task's path without items."""
        return UnitKey.parse(self.task).strip_items()


class Review(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A question that was asked, and the changes to its sources' files since then."""

    call_hash: str
    sources: tuple[str, ...]  # keys of `ReviewState.sources`
    changed: ChangedFiles = {}
    is_superseded: bool = False  # a failure upstream has run again since, so the question must be asked again


class ReviewState(Struct, kw_only=True, omit_defaults=True):
    """The whole state in a checkpoint; in a `files_scanned` frame, only the entries that changed."""

    fingerprints: dict[str, str] = {}  # by file name, as of the latest scan
    sources: dict[str, Source] = {}
    reviews: dict[str, Review] = {}  # by the question's printed key

    def merge(self, update: ReviewState) -> None:
        """Replace the entries that `update` holds. An empty fingerprint removes its file."""
        for name, fingerprint in update.fingerprints.items():
            if fingerprint:
                self.fingerprints[name] = fingerprint
            else:
                self.fingerprints.pop(name, None)
        self.sources |= update.sources
        self.reviews |= update.reviews

    def is_stale(self, question_key: str) -> bool:
        """Return whether a file has changed under this question or under one of its sources."""
        review = self.reviews.get(question_key)
        return review is not None and bool(review.changed or any(self.sources[name].changed for name in review.sources))

    def find_stale_questions(self) -> set[str]:
        """Return the key of each question for which `is_stale` holds."""
        has_stale_source = any(source.changed for source in self.sources.values())
        return {
            key for key, review in self.reviews.items() if review.changed or (has_stale_source and self.is_stale(key))
        }

    def clear_source_changes(self, is_selected: Callable[[Source], bool]) -> None:
        """Forget the changes of the sources that `is_selected` accepts. The questions keep theirs."""
        for source_id, source in self.sources.items():
            if source.changed and is_selected(source):
                self.sources[source_id] = replace(source, changed={})

    def accept_changes(self) -> list[str]:
        """Forget every recorded change, and return the sorted names of the files."""
        names = {name for source in self.sources.values() for name in source.changed}
        names.update(name for review in self.reviews.values() for name in review.changed)
        self.clear_source_changes(lambda source: True)
        self.reviews = {key: replace(review, changed={}) for key, review in self.reviews.items()}
        return sorted(names)

    def remove_units(self, is_removed: Callable[[UnitKey], bool]) -> None:
        """Stop watching the sources and questions whose paths `is_removed` accepts."""
        self.sources = {key: source for key, source in self.sources.items() if not is_removed(source.task_path)}
        self.reviews = {
            key: replace(review, sources=tuple(source_id for source_id in review.sources if source_id in self.sources))
            for key, review in self.reviews.items()
            if not is_removed(UnitKey.parse(key))
        }

    def get_changed_files(self, question_key: str) -> list[str]:
        """Return the sorted names of the files that make an answer to this question stale."""
        review = self.reviews.get(question_key)
        if review is None:
            return []
        return sorted(set(review.changed).union(*(self.sources[name].changed for name in review.sources)))


def get_content(fingerprint: str) -> str:
    """Return the part of `fingerprint` that identifies the file's content."""
    return fingerprint.rpartition(":")[2]
