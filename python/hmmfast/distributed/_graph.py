"""Task graphs, written out directly: a chain of `dask.delayed` calls takes quadratic time to build."""

import uuid
from collections.abc import Callable, Iterable
from typing import Any

import dask.threaded
from dask.bag.core import Bag
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef


class Graph:
    """Tasks on top of a Dask collection, whose chunks or partitions are `inputs`.

    They may also take those of the collections `beside` it. They run on the active client or the configured scheduler,
    and otherwise on threads, which the kernels do not block.
    """

    def __init__(self, source: Any, *beside: Any) -> None:
        self._source = source
        self._beside = beside
        self._token = uuid.uuid4().hex
        self._tasks: dict[Any, Any] = {}
        self.inputs = blocks_of(source)

    def name_of(self, function: Callable[..., Any]) -> str:
        return f"hmmfast-{function.__name__.strip('_')}-{self._token}"

    def add(self, function: Callable[..., Any], index: int, *arguments: Any) -> TaskRef:
        key = self.name_of(function), index
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def map(self, function: Callable[..., Any], first: Any, *columns: Iterable[Any]) -> list[TaskRef]:
        """A task for each row of `columns`, all with the same `first` argument."""
        return [self.add(function, index, first, *row) for index, row in enumerate(zip(*columns, strict=True))]

    def share(self, value: object) -> TaskRef:
        """Sent to each worker once, rather than with every task."""
        key = f"hmmfast-shared-{self._token}", len(self._tasks)
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def layered(self, name: str) -> HighLevelGraph:
        return HighLevelGraph.from_collections(name, self._tasks, [self._source, *self._beside])

    def compute(self, tasks: list[TaskRef]) -> list[Any]:
        if not tasks:
            return []
        run = get_scheduler() or dask.threaded.get
        graph = self.layered(self._token)
        client = getattr(run, "__self__", None)
        if hasattr(client, "who_has"):
            graph.layers[self._token].annotations = self._placement(client)
        return list(run(graph, [task.key for task in tasks]))

    def _placement(self, client: Any) -> dict[str, Any]:
        """Tie tasks to the workers that hold their data, while those live. Dask would copy it to an idle one."""
        holders = client.who_has(futures) if (futures := client.futures_of(self._source)) else {}
        homes = {
            key: [worker for needed in task.dependencies for worker in holders.get(needed, ())] or None
            for key, task in self._tasks.items()
        }
        return {"workers": homes.get, "allow_other_workers": True}

    def bag(self, function: Callable[..., Any], count: int) -> Bag:
        """Of the tasks that run `function`, each of which gives a list."""
        return Bag(self.layered(self.name_of(function)), self.name_of(function), count)


def blocks_of(collection: Any) -> list[TaskRef]:
    return [TaskRef(key) for key in flatten(collection.__dask_keys__())]


def persisted(bag: Bag) -> Bag:
    return bag.persist(scheduler=None if get_scheduler() else "threads")
