"""A store that a test can break or slow down."""


class Faulty:
    """A store that calls `fault(method, *arguments)` before each call."""

    def __init__(self, store, fault):
        self._store, self._fault = store, fault

    def __getattr__(self, method):
        def call(*arguments):
            self._fault(method, *arguments)
            return getattr(self._store, method)(*arguments)

        return call
