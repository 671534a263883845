"""Encoding trees as charts, which map spans to the integers that a parser samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .brackets import Tree

Chain = tuple[str, ...]  # the labels of one span, outermost first
Span = tuple[int, int]  # first token, one past the last
FOREST = "("  # Labels a sentence that has no one top bracket. No label can be written so.


def chains(tree: Tree) -> dict[Span, Chain]:
    found: dict[Span, Chain] = {}
    for start, end, label in tree.brackets:
        found[start, end] = (*found.get((start, end), ()), label)
    found.setdefault((0, len(tree.tokens)), (FOREST,))
    return found


class ChainLabels:
    """Encodes each span by the index of its unary chain of labels."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.chains: list[Chain] = [tuple(chain) for chain in schema["chains"]]
        self.numbers = {chain: number for number, chain in enumerate(self.chains)}

    @staticmethod
    def fit(trees: Iterable[Tree]) -> dict[str, Any]:
        return {"chains": sorted({chain for tree in trees for chain in chains(tree).values()})}

    def encode(self, tree: Tree) -> dict[Span, int]:
        """Raises KeyError for what training never saw."""
        return {span: self.numbers[chain] for span, chain in chains(tree).items()}


Node = tuple[Chain, str]  # a span's labels, and its lowest symbol


class TreebankGrammar:
    """The rules of binarised trees. A span's number is that of its unary rule.

    A phrase A with many children becomes A -> first @A, and @A -> next @A or its last two. Every
    node has one unary rule: a whole chain, or the identity. Symbols are written "A", "(A" for @A,
    and ")T" for the tag T.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self.nodes: list[Node] = [(tuple(chain), bottom) for chain, bottom in schema["nodes"]]
        self.chains = [chain for chain, _ in self.nodes]
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        names = {name for node in self.nodes for name in (_top(node), node[1])}
        self.phrases = sorted(name for name in names if name[0] != ")")
        self.tags = sorted(name[1:] for name in names if name[0] == ")")
        symbols = {s: n for n, s in enumerate([*self.phrases, *(f"){t}" for t in self.tags)])}
        self.binary = [[symbols[name] for name in rule] for rule in schema["rules"]]
        self.unary = [(symbols[_top(node)], symbols[node[1]]) for node in self.nodes]
        self.roots = [symbols[name] for name in schema["roots"]]

    @staticmethod
    def fit(trees: Sequence[Tree]) -> dict[str, Any]:
        nodes, rules, roots = set[Node](), set[tuple[str, ...]](), Counter[str]()
        for tree in trees:
            found, own = _binarised(tree)
            nodes.update(found.values())
            rules.update(own)
            roots[_top(found[0, len(tree.tokens)])] += 1
        # These let a flat tree cover a sentence of any length, however small the treebank.
        root, word = roots.most_common(1)[0][0], f"){trees[0].tags[0]}"
        rest = f"({root}"
        nodes |= {((root,), root), ((root,), word), ((), rest), ((), word)}
        rules |= {(parent, word, right) for parent in (root, rest) for right in (word, rest)}
        ordered = sorted(nodes, key=lambda node: (node[1][0] == ")", node))
        return {"nodes": ordered, "rules": sorted(rules), "roots": sorted(roots)}

    def encode(self, tree: Tree) -> dict[Span, int]:
        """Raises KeyError for a chain that training never saw."""
        return {span: self.numbers[node] for span, node in _binarised(tree)[0].items()}


def _top(node: Node) -> str:
    return node[0][0] if node[0] else node[1]


def _binarised(tree: Tree) -> tuple[dict[Span, Node], list[tuple[str, ...]]]:
    labelled, rules = chains(tree), list[tuple[str, ...]]()
    nodes = {span: (chain, chain[-1]) for span, chain in labelled.items()}
    for i, tag in enumerate(tree.tags):
        nodes[i, i + 1] = labelled.get((i, i + 1), ()), f"){tag}"
    for (_, end), children in _children(list(nodes)):
        parent = label = nodes[children[0][0], end][1]
        for left, after in zip(children, children[1:], strict=False):
            right = nodes.setdefault((after[0], end), ((), f"({label}"))
            rules.append((parent, _top(nodes[left]), _top(right)))
            parent = right[1]
    return nodes, rules


def _children(spans: list[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Each span of several words, with the spans directly inside it."""
    done: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[1], -span[0])):
        inner = []
        while done and done[-1][0] >= span[0]:
            inner.append(done.pop())
        done.append(span)
        if inner:
            yield span, inner[::-1]
