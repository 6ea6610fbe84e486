"""A classifier that follows its file, so that a retrained model takes over without a restart."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.learning.decisions import Decisions
from flowhelm.learning.policies import Catalogue
from switch_models.flows.classifiers import Classifier, Scores, by_bytes, details_of, find_fault
from switch_models.flows.preclassifier import beside
from switch_models.flows.records import HEAD, Records

log = logging.getLogger("elephants")


class LiveClassifier:
    def __init__(self, catalogue: Catalogue[Classifier], name: str) -> None:
        self.name, self._catalogue = name, catalogue
        self._version = self._file_version()
        self._classifier = catalogue.find(name)
        self.scores(np.zeros(1, HEAD), Decisions())  # So that no flow waits for a kernel to load.

    @property
    def elephant_bytes(self) -> int:
        return details_of(self._classifier).elephant_bytes

    def scores(self, heads: Records, decisions: Decisions) -> Scores:
        """If the classifier gives no usable ones, the bytes so far decide."""
        return decisions.consult(
            self.name,
            lambda: self._classifier(heads),
            lambda scores: find_fault(scores, len(heads)),
            lambda: by_bytes(heads),
        )

    def refresh(self) -> None:
        """Loads the model's file if it has changed. If the new one is bad, the old model stays."""
        if (version := self._file_version()) == self._version:
            return
        self._version = version
        try:
            self._classifier = self._catalogue.find(self.name)
            log.info("took the new %s", self.name)
        except InputError as error:
            log.error("keeping the old model: %s", error)

    def _file_version(self) -> list[tuple[int, ...]]:
        """Of both files of a pair, since training replaces one after the other."""
        versions: list[tuple[int, ...]] = []
        for path in (Path(self.name), beside(Path(self.name))) if self.name.lower().endswith(".onnx") else ():
            with suppress(OSError):
                found = path.stat()
                versions.append((found.st_ino, found.st_size, found.st_mtime_ns))
        return versions
