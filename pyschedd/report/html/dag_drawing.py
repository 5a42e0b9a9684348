"""Draws a DAG in layers from left to right: a small one as named boxes, and a large one as squares."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from pyschedd.report.dag_progress import DagProgress, NodeProgress
from pyschedd.report.formatting import format_duration
from pyschedd.report.html.charts import PAGE_WIDTH
from pyschedd.report.html.markup import (
    Markup,
    build_element,
    build_rectangle,
    build_svg,
    build_text,
    truncate_text,
)

type Point = tuple[float, float]
type Parents = Mapping[str, Sequence[str]]  # of each node, parents first

_MAX_BOX_LAYERS, _MAX_BOX_ROWS, _MAX_BOX_EDGES = 12, 24, 400
_BOX_HEIGHT, _BOX_ROW_PITCH, _MAX_BOX_WIDTH, _CHARACTER_WIDTH = 36, 46, 150, 6.6
_MAX_GRID_HEIGHT, _GRID_LABEL_HEIGHT = 560, 34
_MIN_LABEL_LENGTH = 6
_MAX_SPACED_LAYERS, _SPACED_GAP = 10, 44  # So few layers are far enough apart for labels.
_GRID_PITCHES = (26, 20, 16, 13, 11, 9, 8, 7, 6, 5, 4, 3, 2)
_MAX_GRID_EDGES = 1500
_MAX_TOOLTIPS = 10_000  # Above this number of nodes, only failed, held and critical ones have one.


def draw_dag(dag: DagProgress) -> Markup:
    parents = {node.name: node.parents for node in dag.nodes}
    layers = _assign_layers(parents)
    if (
        len(layers) <= _MAX_BOX_LAYERS
        and max(map(len, layers)) <= _MAX_BOX_ROWS
        and sum(map(len, parents.values())) <= _MAX_BOX_EDGES
    ):
        return _draw_boxes(dag, parents)
    return _draw_grid(dag, _order_layers(layers, parents))


def _assign_layers(parents: Parents) -> list[list[str]]:
    """Return the nodes at each depth, which is the length of the longest path from a root."""
    depths: dict[str, int] = {}
    layers: defaultdict[int, list[str]] = defaultdict(list)
    for name, names in parents.items():
        depths[name] = max((depths[parent] + 1 for parent in names), default=0)
        layers[depths[name]].append(name)
    return [layers[depth] for depth in range(len(layers))]


def _order_layers(layers: list[list[str]], parents: Parents) -> list[list[str]]:
    """Sort each layer by the mean position of each node's parents, which avoids most crossings."""
    positions: dict[str, float] = {}
    for layer in layers:
        layer.sort(key=lambda name: fmean([positions[parent] for parent in parents[name]] or [0]))
        positions |= {name: (index + 0.5) / len(layer) for index, name in enumerate(layer)}
    return layers


def _describe_node(node: NodeProgress) -> str:
    details = [node.state, _describe_node_time(node), node.error]
    return f"{node.name}: {', '.join(filter(None, details))}"


def _describe_node_time(node: NodeProgress) -> str:
    duration = format_duration(node.end - node.start) if node.start and node.end else ""
    return duration + (f" in {node.attempt_count} tries" if duration and node.attempt_count > 1 else "")


def _find_critical_edges(dag: DagProgress) -> set[tuple[str, str]]:
    """Return the edges of the critical path, including those through nodes that ran no job."""
    nodes, edges = {node.name: node for node in dag.nodes}, set()
    for first, second in pairwise(step.node for step in dag.critical_path):
        children, pending = dict[str, str](), [second]
        while pending and first not in children:
            child = pending.pop()
            new_parents = [parent for parent in nodes[child].parents if parent not in children]
            children |= dict.fromkeys(new_parents, child)
            pending += [parent for parent in new_parents if not nodes[parent].end]
        while first in children:
            edges.add((first, first := children[first]))
    return edges


def _format_curve(start: Point, end: Point) -> str:
    middle = (start[0] + end[0]) / 2
    points = (start, (middle, start[1]), (middle, end[1]), end)
    return "M{}C{} {} {}".format(*(f"{x:.1f} {y:.1f}" for x, y in points))


# Named boxes


def _route_edges(parents: Parents) -> tuple[Parents, dict[tuple[str, str], list[str]]]:
    """Add a waypoint in each layer that an edge crosses. Return the new graph and the route of each edge."""
    depths = {name: depth for depth, layer in enumerate(_assign_layers(parents)) for name in layer}
    routed: dict[str, list[str]] = {}
    routes = {}
    for child, names in parents.items():
        last_hops = []
        for parent in names:
            # A parent's edges share their waypoints. No node's name has a space.
            route = [parent, *(f"{parent} {depth}" for depth in range(depths[parent] + 1, depths[child]))]
            routed |= {second: [first] for first, second in pairwise(route)}
            routes[parent, child] = [*route, child]
            last_hops.append(route[-1])
        routed[child] = last_hops
    return routed, routes


def _draw_boxes(dag: DagProgress, parents: Parents) -> Markup:
    routed, routes = _route_edges(parents)
    layers = _order_layers(_assign_layers(routed), routed)
    boxed_names = {node.name for node in dag.nodes if not node.is_join}
    # A layer of join nodes is narrower, and so is the row of a waypoint.
    layer_weights = [0.3 if boxed_names.isdisjoint(layer) else 1 for layer in layers]
    pitch = min(_MAX_BOX_WIDTH + 70, PAGE_WIDTH / sum(layer_weights))
    box_width = min(_MAX_BOX_WIDTH, pitch * 0.72)
    row_heights = {name: _BOX_ROW_PITCH if name in parents else 16 for name in routed}
    height = max(sum(map(row_heights.__getitem__, layer)) for layer in layers)
    centers: dict[str, Point] = {}
    left = (PAGE_WIDTH - pitch * sum(layer_weights)) / 2
    for layer, weight in zip(layers, layer_weights, strict=True):
        y = (height - sum(map(row_heights.__getitem__, layer))) / 2
        for name in layer:
            centers[name] = (left + pitch * weight / 2, y + row_heights[name] / 2)
            y += row_heights[name]
        left += pitch * weight
    half_widths = {
        name: box_width / 2 if weight == 1 else 0
        for layer, weight in zip(layers, layer_weights, strict=True)
        for name in layer
    }

    def format_route(route: Sequence[str]) -> str:
        return "".join(
            _format_curve(
                (centers[first][0] + half_widths[first], centers[first][1]),
                (centers[second][0] - half_widths[second], centers[second][1]),
            )
            + f"h{2 * half_widths[second] * (second not in boxed_names):.1f}"
            for first, second in pairwise(route)
        )

    critical_names = {step.node for step in dag.critical_path}
    return build_svg(
        PAGE_WIDTH,
        height,
        "The graph of the DAG",
        build_element("path", d="".join(map(format_route, routes.values())), class_="edge"),
        build_element(
            "path",
            d="".join(format_route(routes[edge]) for edge in sorted(_find_critical_edges(dag))),
            class_="critical",
        ),
        (_draw_box(node, centers[node.name], box_width, node.name in critical_names) for node in dag.nodes),
    )


def _draw_box(node: NodeProgress, center: Point, width: float, is_critical: bool) -> Markup:
    x, y = center
    if node.is_join:
        return build_element("circle", cx=x, cy=y, r=3.5, class_="removed")
    max_length = int((width - 6) / _CHARACTER_WIDTH)
    detail = _describe_node_time(node) if node.state == "done" else ""
    return build_element(
        "g",
        build_element("title", _describe_node(node)),
        build_rectangle(x - width / 2, y - _BOX_HEIGHT / 2, width, _BOX_HEIGHT, node.state),
        build_text(truncate_text(node.name, max_length), x, y - 2, "middle", "name"),
        build_text(detail if 0 < len(detail) <= max_length + 2 else node.state, x, y + 11, "middle"),
        class_=f"box on-{node.state}" + " on-path" * is_critical,
    )


# A grid of squares


def _draw_grid(dag: DagProgress, layers: list[list[str]]) -> Markup:
    nodes = {node.name: node for node in dag.nodes}
    layers = [names for layer in layers if (names := [name for name in layer if not nodes[name].is_join])]
    for pitch in _GRID_PITCHES:
        corners, labels, height = _lay_out_grid(layers, pitch)
        if height <= _MAX_GRID_HEIGHT:
            break
    size = pitch * 0.84
    centers = {name: (x + size / 2, y + size / 2) for name, (x, y) in corners.items()}
    edges = [(parent, name) for name in centers for parent in nodes[name].parents if parent in centers]
    path_names = [step.node for step in dag.critical_path]

    def format_edges(pairs: Sequence[tuple[str, str]]) -> str:
        """Format the edges that do not wrap to another line of layers."""
        ends = ((centers[first], centers[second]) for first, second in pairs)
        return "".join(_format_curve(start, end) for start, end in ends if start[0] < end[0])

    prominent = [name for name in centers if nodes[name].state in ("failed", "held")] + path_names
    described = set(prominent if len(centers) > _MAX_TOOLTIPS else centers)
    outlines: defaultdict[str, list[str]] = defaultdict(list)
    for name, (x, y) in corners.items():
        if name not in described:
            outlines[nodes[name].state].append(f"M{x:.0f} {y:.0f}h{size:g}v{size:g}h-{size:g}z")
    return build_svg(
        PAGE_WIDTH,
        height,
        "The nodes of the DAG, in layers",
        build_element(
            "path", d=format_edges(edges) if len(edges) <= _MAX_GRID_EDGES else "", class_="edge faint"
        ),
        (build_element("path", d="".join(parts), class_=state) for state, parts in outlines.items()),
        (
            build_rectangle(x, y, size, size, nodes[name].state, _describe_node(nodes[name]))
            for name, (x, y) in corners.items()
            if name in described
        ),
        build_element("path", d=format_edges(list(pairwise(path_names))), class_="critical thin"),
        (
            build_rectangle(*corners[name], size, size, "critical thin")
            for name in path_names
            if name in corners
        ),
        labels,
    )


def _lay_out_grid(
    layers: Sequence[Sequence[str]], pitch: int
) -> tuple[dict[str, Point], list[Markup], float]:
    """Return each node's corner, the layers' labels and the height. Layers wrap like the words of a text."""
    largest = max(map(len, layers))
    row_count = max(
        min(largest, (_MAX_GRID_HEIGHT - 160) // pitch), math.ceil(largest / (PAGE_WIDTH // pitch - 2))
    )
    widths = [math.ceil(len(layer) / row_count) * pitch for layer in layers]
    min_gap = _SPACED_GAP if len(layers) <= _MAX_SPACED_LAYERS else pitch // 2
    gap = min(110, max(min_gap, (PAGE_WIDTH - 4 - sum(widths)) / len(layers)))
    is_one_line = sum(widths) + gap * len(layers) <= PAGE_WIDTH
    x = (PAGE_WIDTH - sum(widths) - gap * (len(layers) - 1)) / 2 if is_one_line else 2
    has_labels = max(widths) + gap >= _MIN_LABEL_LENGTH * _CHARACTER_WIDTH
    top = _GRID_LABEL_HEIGHT if has_labels else 2
    corners: dict[str, Point] = {}
    labels: list[Markup] = []
    for layer, width in zip(layers, widths, strict=True):
        if x + width > PAGE_WIDTH:
            x, top = 2, top + row_count * pitch + (_GRID_LABEL_HEIGHT if has_labels else pitch)
        column_count = width // pitch
        y = top + (row_count - math.ceil(len(layer) / column_count)) // 2 * pitch
        for index, name in enumerate(layer):
            corners[name] = (x + index % column_count * pitch, y + index // column_count * pitch)
        labels += _label_layer(layer, (x + width / 2, y - 7), width + gap) if has_labels else ()
        x += width + gap
    return corners, labels, top + row_count * pitch + 2


def _label_layer(layer: Sequence[str], position: Point, max_width: float) -> Iterator[Markup]:
    """Yield the most common name in `layer`, without its number, and how many have it, if that fits."""
    stem, count = Counter(name.rstrip("0123456789_-.") for name in layer).most_common(1)[0]
    lines = [stem, f"\N{MULTIPLICATION SIGN}{count:,}" + (f" +{len(layer) - count:,}" * (count < len(layer)))]
    if count == 1 or not stem:
        lines = list(layer) if len(layer) <= 2 else [f"{len(layer):,}", "nodes"]
    elif len(label := " ".join(lines)) * _CHARACTER_WIDTH <= max_width:
        lines = [label]
    if (max_length := int(max_width / _CHARACTER_WIDTH)) >= _MIN_LABEL_LENGTH:
        for index, line in enumerate(reversed(lines)):
            yield build_text(
                truncate_text(line, max_length), position[0], position[1] - 13 * index, "middle", "strong"
            )
