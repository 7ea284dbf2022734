"""A clock that the provider and pi share, and that a test can move forward."""

import time


class Clock:
    def __init__(self, file):
        self.file = file
        self._offset_s = 0
        self.advance(0)

    def now(self):
        return time.time() + self._offset_s

    def advance(self, seconds):
        self._offset_s += seconds
        draft = self.file.with_suffix(".draft")
        draft.write_text(str(self._offset_s * 1000))
        draft.replace(self.file)
