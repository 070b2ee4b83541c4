"""Grouping a map's codes into a few clusters, with each code weighted by the rows that it wins."""

from ..tables.clustering import Clustering, cluster_codes

__all__ = ["Clustering", "cluster_codes"]
