"""Saving, loading and checkpoints, and the migrations that keep every released file readable."""

from .checkpoints import checkpoint
from .persistence import load, save
from .saved_classes import register

__all__ = ["checkpoint", "load", "register", "save"]
