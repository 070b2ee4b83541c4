"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns it."""

from .codebook import codebook_images
from .curves import training_curves

__all__ = ["codebook_images", "training_curves"]
