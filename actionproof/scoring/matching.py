"""Maximum matching in a bipartite graph."""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence


def find_maximum_matching[T: Hashable](edges: Mapping[T, Sequence[T]]) -> dict[T, T]:
    """Return the partner of as many left nodes as possible, by breadth-first search for augmenting paths.

    Args:
        edges: For each left node, the right nodes that it can be matched with, in order of preference.
    """
    right_by_left: dict[T, T] = {}
    left_by_right: dict[T, T] = {}
    for start in edges:
        predecessors: dict[T, T] = {}  # for each visited right node, the left node that reached it
        queue = deque([start])
        free_node = None
        while queue and free_node is None:
            left = queue.popleft()
            for right in edges[left]:
                if right in predecessors:
                    continue
                predecessors[right] = left
                if right not in left_by_right:
                    free_node = right
                    break
                queue.append(left_by_right[right])
        while free_node is not None:
            left = left_by_right[free_node] = predecessors[free_node]
            right_by_left[left], free_node = free_node, right_by_left.get(left)
    return right_by_left
