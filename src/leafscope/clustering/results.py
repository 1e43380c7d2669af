"""The input of k-means, and the result of `cluster`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import PIL.Image

from leafscope.core.types import Array
from leafscope.imaging.drawing.contact_sheet import MAX_TILES, SheetTile, draw_contact_sheet

SCHEMA_VERSION = 1


@dataclass(frozen=True, eq=False)
class ClusterInput:
    """One method's embeddings of n photos.

    Attributes:
        photo_indices: Each row's index in its `CaptureSet`.
        embeddings: (n, channels).
        symptom_scores: (n,). Clusters are numbered in ascending order of their mean.
        features: See `ClusteringResult`.
        draw_feature_sheet: See `ClusteringResult`.
    """

    photo_indices: list[int]
    embeddings: Array
    symptom_scores: Array
    features: tuple[int, ...] = ()
    draw_feature_sheet: Callable[[], PIL.Image.Image] | None = None


@dataclass(frozen=True)
class ClusterMember:
    """One photo's cluster assignment.

    Attributes:
        source: The photo's path, or a placeholder for one in memory.
        read_thumbnail: Reads a small 8-bit copy of the photo.
        cluster: The cluster number, from 1; None after an error.
        by_k: The cluster number for every k that was tried.
        distance: The Euclidean distance to the cluster's centroid.
        error: Why the photo could not be read.
    """

    source: str
    read_thumbnail: Callable[[], Array] = field(repr=False, compare=False)
    cluster: int | None = None
    by_k: dict[int, int] = field(default_factory=dict)
    distance: float | None = None
    error: str | None = None

    @property
    def short_path(self) -> str:
        """The photo's parent directory and file name."""
        return "/".join(Path(self.source).parts[-2:])

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `cluster --json` prints; `error` is omitted if unset."""
        return {
            "schema": SCHEMA_VERSION,
            "source": self.source,
            "cluster": self.cluster,
            "by_k": {str(k): cluster for k, cluster in self.by_k.items()},
            "distance": self.distance,
        } | ({"error": self.error} if self.error else {})


@dataclass(frozen=True)
class ClusterQuality:
    """Metrics for `k` clusters. A higher `silhouette` and a lower `davies_bouldin` are better."""

    k: int
    silhouette: float
    davies_bouldin: float

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON record."""
        return {"k": self.k, "silhouette": self.silhouette, "davies_bouldin": self.davies_bouldin}


@dataclass(frozen=True)
class ClusteringResult:
    """The result of `cluster`.

    Attributes:
        method: `symptoms` or `clu-ae`.
        k: The number of clusters.
        quality: The metrics for every k that was tried.
        members: One entry for each photo, in input order.
        features: The numbers, from 1, of the Clu-AE features that were clustered.
        draw_feature_sheet: For Clu-AE, draws every feature map of one photo.
    """

    method: str
    k: int
    quality: tuple[ClusterQuality, ...]
    members: tuple[ClusterMember, ...] = field(repr=False)
    features: tuple[int, ...] = ()
    draw_feature_sheet: Callable[[], PIL.Image.Image] | None = field(default=None, repr=False)

    def get_members(self, cluster: int) -> list[ClusterMember]:
        """Return the members of `cluster` in ascending order of distance to its centroid."""
        members = (member for member in self.members if member.cluster == cluster)
        return sorted(members, key=lambda member: member.distance or 0)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `clusters.json`."""
        return {
            "schema": SCHEMA_VERSION,
            "method": self.method,
            "k": self.k,
            "features": list(self.features),
            "quality": [quality.to_dict() for quality in self.quality],
            "members": [member.to_dict() for member in self.members],
        }

    def plot(self, cluster: int) -> PIL.Image.Image:
        """Draw one cluster's photos on a contact sheet.

        Args:
            cluster: The cluster number, from 1.

        Returns:
            An RGB image. A large cluster is sampled evenly by distance, so that the sheet includes
            atypical members too.
        """
        members = self.get_members(cluster)
        count = min(len(members), MAX_TILES)
        sample = (members[index * len(members) // count] for index in range(count))
        tiles = [SheetTile(member.read_thumbnail(), member.short_path) for member in sample]
        title = f"Cluster {cluster} of {self.k}: {len(members)} photos"
        return draw_contact_sheet(tiles, title, f"{count} shown, from most to least typical.")
