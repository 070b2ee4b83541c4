"""The starts, schedules and stopping rules with which the estimators call `soft` and `hard`."""

from collections.abc import Callable

Progress = Callable[[int, int, float], None]
"""Called during a fit with the iterations done, the most there will be, and the current error."""
