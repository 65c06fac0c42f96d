"""The kernel's side: launching engines, and handing runs to their executive."""

from diel_ipy.cluster.cluster import Cluster

__all__ = ["Cluster"]
