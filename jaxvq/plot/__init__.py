"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns it.

A model may be a pipeline that `jaxvq map` or `jaxvq fit` saved; pictures are in its input's units.
"""

from ._style import Classes, classes_of, cluster_colours
from .codebook import codebook_images, prototypes
from .curves import training_curves
from .encoding import codes_over_time, firing_probabilities
from .maps import cluster_borders, clusters, component_planes, hits, labels, umatrix, unit_values
from .mixtures import shares, sources

__all__ = [
    "Classes",
    "classes_of",
    "cluster_borders",
    "cluster_colours",
    "clusters",
    "codebook_images",
    "codes_over_time",
    "component_planes",
    "firing_probabilities",
    "hits",
    "labels",
    "prototypes",
    "shares",
    "sources",
    "training_curves",
    "umatrix",
    "unit_values",
]
