"""Orders the parts of a system and the exchanges between them, from their direct dependencies.

Variables have their names in the system. A dependency that an FMU does not declare is assumed.
"""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fmus.loading.variables import Variable
from fmus.systems.builder import is_constant
from fmus.systems.system import Part, System, Transformation


class Feedthrough(IntEnum):
    """Whether an output depends directly on an input."""

    ABSENT = 0
    UNDECLARED = 1
    DECLARED = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Link:
    """Feeds the variable ``target`` of ``target_part``."""

    source: str
    source_part: Part | None
    """None if the source is an input or connector of the system."""
    target: str
    target_part: Part
    transformation: Transformation


@dataclass(frozen=True)
class SetInputs:
    """Evaluates ``links`` and sets their targets."""

    part: Part
    links: Sequence[Link]


@dataclass(frozen=True)
class GetOutputs:
    part: Part
    names: Sequence[str]


@dataclass(frozen=True)
class SolveLoop:
    """An algebraic loop. In ``body``, each of ``tears`` is used before its source is read."""

    body: Sequence[SetInputs | GetOutputs]
    tears: Sequence[Link]


type Operation = SetInputs | GetOutputs | SolveLoop


class DependencyGraph:
    """``links`` has one entry for each input of each part, and for each connected parameter."""

    def __init__(self, system: System) -> None:
        self.owners: dict[str, tuple[Part, Variable]] = {
            name: (part, variable) for name, part, variable in system.iterate_part_variables()
        }
        self.links: list[Link] = []
        self.incoming_links: dict[Part, list[Link]] = {part: [] for part in system.parts}
        self.linked_outputs: dict[Part, dict[str, None]] = {part: {} for part in system.parts}
        for name, (part, variable) in self.owners.items():
            connection = system.connections_by_target.get(name)
            if connection is None and variable.causality != "input":
                continue
            source = connection.source if connection else name
            is_external = source not in self.owners or self.owners[source][1].causality == "input"
            link = Link(
                source=source,
                source_part=None if is_external else self.owners[source][0],
                target=name,
                target_part=part,
                transformation=connection.transformation if connection else Transformation(),
            )
            self.links.append(link)
            self.incoming_links[part].append(link)
            if link.source_part:
                self.linked_outputs[link.source_part][source] = None
        self.parts = self._order_parts()
        """Each after the parts that feed it. A cycle starts where it has the least feedthrough."""
        self.part_indices = {part: index for index, part in enumerate(self.parts)}

    def get_feedthrough(self, link: Link, outputs: Iterable[str]) -> Feedthrough:
        """Whether any of ``outputs``, of the link's target part, depends directly on it."""
        result, input_name = Feedthrough.ABSENT, self.owners[link.target][1].name
        for output in outputs:
            variable = self.owners[output][1]
            declared = link.target_part.model.output_dependencies.get(variable.name)
            if declared is None and not is_constant(variable):
                result = Feedthrough.UNDECLARED
            elif declared and input_name in declared:
                return Feedthrough.DECLARED
        return result

    def has_dependency(self, link: Link, output: str) -> bool:
        """Whether ``output`` may depend directly on the target of ``link``."""
        return bool(self.get_feedthrough(link, [output]))

    def _order_parts(self) -> list[Part]:
        inputs = {
            part: [
                (link.source_part, self.get_feedthrough(link, self.linked_outputs[part]))
                for link in self.incoming_links[part]
                if link.source_part not in (None, part)
            ]
            for part in sorted(self.incoming_links, key=lambda part: part.name)
        }
        ordered: dict[Part, None] = {}

        def get_priority(part: Part) -> tuple[int, bool]:
            pending = [level for source, level in inputs[part] if source not in ordered]
            return max(pending, default=-1), not part.model.state_count

        graph = {part: [source for source, _ in inputs[part] if source] for part in inputs}
        for components in _sort_components(graph):
            for component in components:
                while component:
                    component.remove(part := min(component, key=get_priority))
                    ordered[part] = None
        return list(ordered)

    def schedule_links(
        self, links: Collection[Link], has_dependency: Callable[[Link, str], bool]
    ) -> list[Operation]:
        """Return operations that set each of ``links`` once, and read each output after the inputs
        on which it depends. Calls to one part are merged, as each may evaluate its whole model."""
        pending: dict[Part, list[Link]] = defaultdict(list)
        for link in links:
            pending[link.target_part].append(link)
        dependencies = {
            link.source: [
                other for other in pending[link.source_part] if has_dependency(other, link.source)
            ]
            for link in links
            if link.source_part
        }
        operations: list[Operation] = []
        known: set[str] = set()

        def set_available_inputs(part: Part, outputs: Iterable[str]) -> None:
            available = [k for k in pending[part] if not k.source_part or k.source in known]
            if any(not set(available).isdisjoint(dependencies[name]) for name in outputs):
                operations.append(SetInputs(part, available))
                pending[part] = [link for link in pending[part] if link not in available]

        graph = {
            name: [link.source for link in required if link.source_part]
            for name, required in dependencies.items()
        }
        for components in _sort_components(graph):
            loops = [c for c in components if len(c) > 1 or c[0] in graph[c[0]]]
            acyclic = [c[0] for c in components if len(c) == 1 and c[0] not in graph[c[0]]]
            for part, names in self._group_by_part(acyclic):
                set_available_inputs(part, names)
                operations.append(GetOutputs(part, names))
                known.update(names)
            for loop in loops:
                body: list[SetInputs | GetOutputs] = []
                tears, unread = [], set(loop)
                for part, names in self._group_by_part(loop):
                    set_available_inputs(part, names)
                    required = {link for name in names for link in dependencies[name]}
                    inner = [link for link in pending[part] if link in required]
                    pending[part] = [link for link in pending[part] if link not in required]
                    tears += [link for link in inner if link.source in unread]
                    body += SetInputs(part, inner), GetOutputs(part, names)
                    unread.difference_update(names)
                operations.append(SolveLoop(body, tears))
                known.update(loop)
        return operations + [SetInputs(part, pending[part]) for part in self.parts if pending[part]]

    def _group_by_part(self, names: Iterable[str]) -> list[tuple[Part, list[str]]]:
        groups: dict[Part, list[str]] = defaultdict(list)
        for name in sorted(names):
            groups[self.owners[name][0]].append(name)
        return sorted(groups.items(), key=lambda item: self.part_indices[item[0]])


def _sort_components[T](predecessors: Mapping[T, Sequence[T]]) -> Iterator[list[list[T]]]:
    """Yield the strongly connected components, in batches that depend only on earlier batches."""
    indices = {node: index for index, node in enumerate(predecessors)}
    edges = [(indices[a], indices[b]) for a in predecessors for b in (a, *predecessors[a])]
    if not edges:
        return
    matrix = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))))
    labels = connected_components(matrix, connection="strong")[1].tolist()
    components: dict[int, list[T]] = defaultdict(list)
    for node, label in zip(predecessors, labels, strict=True):
        components[label].append(node)
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for first, second in edges:
        sorter.add(labels[first], *{labels[second]} - {labels[first]})
    sorter.prepare()
    while batch := sorter.get_ready():
        yield [components[label] for label in batch]
        sorter.done(*batch)
