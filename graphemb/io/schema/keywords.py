"""Keywords in column names, and the roles that they imply."""

import re
from collections.abc import Collection, Sequence

from graphemb.io.spelling import format_fields_preview


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SOURCE_WORDS = _set("source src from start origin head sender citing")
TARGET_WORDS = _set("target tgt dst dest destination to end tail receiver recipient cited")
WEIGHT_WORDS = _set("weight w value strength count score rating frequency")
LABEL_WORDS = _set("label class category group community target club type y")
ID_WORDS = _set("node id name vertex vertice user item graph")
RELATION_WORDS = _set("relation predicate")
# Kinds of node that tables commonly join.
THING_WORDS = _set(
    "user item movie film product customer author paper artist song track book tag hashtag"
)
NODE_WORDS = ID_WORDS | THING_WORDS
COLUMN_WORDS = SOURCE_WORDS | TARGET_WORDS | LABEL_WORDS | NODE_WORDS | RELATION_WORDS
COLUMN_WORDS |= _set("neighbor neighbour feature friend person follower followee subject object")

# These tell where a node stands in an edge, or that a column holds ids, and not what the node is.
_NO_KIND = SOURCE_WORDS | TARGET_WORDS | (ID_WORDS - THING_WORDS)
_NO_KIND |= _set(
    "idx index key code no num number label edge left right first second one two in out other "
    "parent child neighbor neighbour ego alter who whom home away winner loser "
    "reference related similar next prev previous before after this that link linked opponent "
    "partner peer counterparty dependency synonym costar von nach quelle ziel origen destino"
)
_SAME_KIND = (
    _set("user person people friend follower followee following followed follow contact member"),
    _set("buyer seller"),
    _set("employee manager boss supervisor"),
    _set("lender borrower"),
    _set("subject object"),
    _set("row col column"),
    _set("pre post"),
    _set("bait prey predator"),
    _set("author coauthor retweeter"),
    _set("pickup dropoff"),
    _set("departure arrival dep arr"),
    _set("exporter importer"),
    _set("attacker defender"),
    _set("cause effect"),
)
_TIME = re.compile(r"(?:^|[^a-z])(time ?stamp|(date|unix)?time|date|ts|year)(?:$|[^a-z])|_at$")


def words(cell: str) -> set[str]:
    """`FromNodeId`, `fromnodeid` and `from_ids` all hold from and id."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", cell[:200])
    singular = [re.sub(r"(?<=..)(?<!s)s$|(?<=ss)es$", "", word.lower()) for word in found]
    parted = (re.sub(r"(?<=..)(node)?id$|(?<=...)(name|node)$", r" \g<0>", w) for w in singular)
    return {part for word in parted for part in word.replace("nodeid", "node id").split()}


def is_named(cell: str, vocabulary: Collection[str]) -> bool:
    found = words(cell)
    filler = ID_WORDS | {"edge", "a", "b"}
    return any(w in vocabulary for w in found) and all(
        w in vocabulary or w in filler for w in found
    )


def is_time(title: str) -> bool:
    return _TIME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title[:200]).lower()) is not None


def is_index(title: str) -> bool:
    """A data frame's index has no title, or the one that pandas gives it when it reads it back."""
    return title == "" or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", title) is not None


def stem(title: str) -> str:
    """What `protein1` and `protein2`, or `gene_a` and `gene_b`, have in common."""
    return re.sub(r"[\W_]*[12]$|[\W_]+[abuvijxyABUVIJXY]$|(?<=[a-z])[AB]$", "*", title[:200])


def _kind(title: str) -> set[str]:
    return {word for word in words(title) - _NO_KIND if len(word) > 1}


def two_kinds(source: str, target: str) -> tuple[str, str] | None:
    """The two kinds of thing that the titles of an edge's ends name, unless they name one."""
    first, second = _kind(source), _kind(target)
    roots = [{re.sub(r"(?<=...)(er|ee|or|ed|ing)$", "", w) for w in k} for k in (first, second)]
    if roots[0] <= roots[1] or roots[1] <= roots[0]:
        return None
    if any(first ^ second <= group for group in _SAME_KIND):
        return None
    return "_".join(sorted(first - second)), "_".join(sorted(second - first))


def find_column(columns: Sequence[str], wanted: str | int, role: str) -> int:
    """A column by its position, its name, or its name in another letter case."""
    if isinstance(wanted, int) and 0 <= wanted < len(columns):
        return wanted
    for spell in (str, str.casefold):
        if spell(str(wanted)) in (spelled := [spell(column) for column in columns]):
            return spelled.index(spell(str(wanted)))
    raise ValueError(
        f"there is no {role} column {wanted!r}; the columns are "
        f"{format_fields_preview(list(columns))}"
    )


def guess_column(
    columns: Sequence[str], vocabulary: Collection[str], taken: Collection[int | None] = ()
) -> int | None:
    """The first free column with a name from `vocabulary`, if any."""
    free = (at for at in range(len(columns)) if at not in taken)
    return next((at for at in free if is_named(columns[at], vocabulary)), None)
