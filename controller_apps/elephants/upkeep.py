"""What would hold up the fabric's thread: loading the classifier, and writing collected flows."""

import logging
from itertools import groupby
from pathlib import Path

import numpy as np

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.policies import CLASSIFIERS
from controller_apps.elephants.settings import Settings
from flowhelm.core.errors import InputError
from switch_models.agent.models import LiveClassifier
from switch_models.flows import collected
from switch_models.flows.records import Records

log = logging.getLogger("elephants")

MAX_COLLECTED_BYTES = collected.MAX_FILE_BYTES // 8  # So that training can read it, also if it is compressed.


class Upkeep:
    def __init__(self, elephants: Elephants) -> None:
        self._elephants = elephants
        self._settings: Settings | None = None  # Those that the classifier was loaded for.
        self._problems: dict[object, str] = {}

    def work(self) -> None:
        for job in (self._follow_model, self._write_collected):
            try:
                job()
            except (InputError, OSError) as error:
                if self._problems.get(job) != str(error):
                    log.error("%s", error)
                self._problems[job] = str(error)

    def _follow_model(self) -> None:
        classifier, settings = self._elephants.classifier, self._elephants.settings
        if classifier and settings is self._settings:
            classifier.refresh()
        else:
            self._elephants.classifier = LiveClassifier(CLASSIFIERS, settings.classifier)
            self._settings = settings

    def _write_collected(self) -> None:
        waiting = self._elephants.collected
        for path, messages in groupby([waiting.popleft() for _ in range(len(waiting))], key=lambda item: item[0]):
            _append(path, np.concatenate([ended for _, ended in messages]))


def _append(path: Path, ended: Records) -> None:
    if path.exists() and path.stat().st_size > MAX_COLLECTED_BYTES:
        raise InputError(f"{path} has reached {MAX_COLLECTED_BYTES // 2**20} MiB: move it away to collect more")
    collected.append(path, ended["head"].copy(), ended["bytes"])
