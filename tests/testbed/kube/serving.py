"""How many pods of each app served, after every change that the API server made."""

from collections import Counter

from testbed.kube import manifests
from testbed.kube.client import Client, Json, Watch
from testbed.waiting import wait_for

PODS = "/api/v1/namespaces/default/pods"


def count_serving(pods: list[Json]) -> Counter[str]:
    return Counter(manifests.app_of(pod) for pod in pods if manifests.is_serving(pod))


class Serving:
    """It counts by the `app` label, as a Service would, so it cannot miss a gap however short."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._counts: list[Counter[str]] = []
        self._watch = Watch(client, PODS, reached=self._count)

    def _count(self, pods: list[Json]) -> None:
        self._counts.append(count_serving(pods))

    def close(self) -> None:
        self._watch.close()

    def fewest(self) -> dict[str, int]:
        """For each app that served at the start."""
        return {app: min(counts) for app, counts in self._by_app().items()}

    def most(self) -> dict[str, int]:
        return {app: max(counts) for app, counts in self._by_app().items()}

    def _by_app(self) -> dict[str, list[int]]:
        def versions(pods: list[Json]) -> set[str]:
            return {pod["metadata"]["resourceVersion"] for pod in pods}

        wait_for(
            "the count of serving pods to catch up",
            lambda: versions(self._watch.objects()) == versions(self._client.items(PODS)),
        )
        return {app: [counts[app] for counts in self._counts] for app in self._counts[0]}
