"""Schema inference on files that are easy to misparse. In the cases, " / " separates lines."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.io import join_labels
from graphemb.io.schema import heuristics, keywords
from tests.support import get_data_path

TYPES = {"types": ("user", "movie")}
TYPED_EDGES = "user:1-movie:1 user:1-movie:2 user:2-movie:1"
DENSE = {"format": "dense"}

VALID_CASES = [
    # Nodes that have the name of a column
    ("source,target / open,source" + " / open,door" * 20, {}, "open-door open-source"),
    ("source target / source a" + " / a target" * 20, {}, "source-a source-target target-a"),
    ("from to weight / from here 2 / here to 3", {}, "from-here=2 here-to=3"),
    ("node1,node2,weight / node1,node2,4", {}, "node1-node2=4"),
    (",from,to / 0,a,b / ,from,to / 0,b,c", {}, "a-b b-c"),
    # Node types
    ("user_id,movie_id / 1,1 / 1,2 / 2,1", TYPES, TYPED_EDGES),
    ("user_id,movie_id / 1,1 / 1,2 / 2,1", {"types": False}, "1-1 1-2"),
    ("movie_id,user_id / 1,2", TYPES, "movie:1-user:2"),
    ("user_id,movie_id / 1,7 / 2,7", {}, "1-7 2-7"),
    ("user1,user2 / 1,2 / 2,3", {}, "1-2 2-3"),
    ("pickup,dropoff / 1,2 / 2,3 / 2,3 / 2,3", {}, "1-2 2-3"),
    ("player,opponent / 1,2 / 2,3 / 2,3 / 2,3", {}, "1-2 2-3"),
    ("gene1,gene2 / 1,2 / 2,3", {}, "1-2 2-3"),
    ("TF,gene,score / TP53,MDM2,1 / E2F1,TP53,2", {}, "TP53-E2F1=2 TP53-MDM2=1"),
    ("# user_id movie_id / 1 1 / 1 2 / 2 1", TYPES, TYPED_EDGES),
    ("1 2 / 2 3", {"types": "user"}, "user:1-user:2 user:2-user:3"),
    ("1 1 2 / 2 1 / 3", TYPES | {"format": "adjlist"}, f"{TYPED_EDGES} user:3"),
    ("% bip unweighted / 1 1 / 1 2 / 2 1", {}, "left:1-right:1 left:1-right:2 left:2-right:1"),
    ("% bip unweighted / % 3 2 2 / 1 1 / 1 2 / 2 1", TYPES, TYPED_EDGES),
    # Directions
    ("% asym unweighted / 1 2 / 2 3", {}, "1>2 2>3"),
    ("% asym unweighted / 1 2 / 2 3", {"directed": False}, "1-2 2-3"),
    ("Source,Target,Type / a,b,Directed", {}, "a>b"),
    ("Source,Target,Type / a,b,Undirected", {}, "a-b"),
    ("Source,Target,Type,Weight / a,b,Directed,1 / b,c,Undirected,2", {}, "a>b=1 b>c=2 c>b=2"),
    ("# Directed graph: x / 1 2", {}, "1-2"),
    # Times, signs and repeats
    ("1 2 1082040961 / 2 3 1082155839", {"weighted": False}, "1-2 2-3"),
    ("1 2 1000000000", {"weighted": True}, "1-2=1e+09"),
    ("a b 1.5e9 / b c 2e9", {}, "a-b=1.5e+09 b-c=2e+09"),
    ("a b 20000000 / b c 20500000", {}, "a-b=2e+07 b-c=2.05e+07"),
    ("from,to,timestamp / 1,2,1082040961", {}, "1-2"),
    ("u,v,time,km / 1,2,5,7", {"weighted": True}, "1-2=7"),
    ("1 2 1082040961 / 2 1 1082155839 / 2 3 1082155840", {"repeats": "count"}, "1-2=2 2-3=1"),
    ("a b / a b / b a", {"repeats": "count", "directed": True}, "a>b=2 b>a=1"),
    ("1,2,-4,1289241911 / 2,3,5,1289241912", {"negative": "drop"}, "1 2-3=5"),
    ("1,2,-4,1289241911 / 2,3,5,1289241912", {"weighted": False}, "1-2 2-3"),
    ("a b -1 / b c 1", {"weighted": False, "negative": "drop"}, "a b-c"),
    # Integers that were written as floats
    ("source,target / 1,2.0 / 2,3.0", {}, "1-2 2-3"),
    ("1.000000000000000000e+00 2.000000000000000000e+01", {}, "1-20"),
    ("1;2,0 / 2;3,0", {}, "1-2 2-3"),
    ("99999 1e+05 / 100000 7", {}, "7-100000 99999-100000"),
    ("1.5e+07 1 / 2 15000000", {}, "1-15000000 2-15000000"),
    ("1 1.0 / 1e3 2", {}, "1-1.0 1e3-2"),
    ("1.0 2.0 / 2.0 2.5", {}, "1.0-2.0 2.0-2.5"),
    ("1.0 1.0 / 1.0 2.0 / 2.0 1.0", TYPES, TYPED_EDGES),
    # Row names and indices
    ('"from" "to" / "1" "a" "b" / "2" "b" "c"', {}, "a-b b-c"),
    ('"V1" "V2" / "1" 5 6 / "2" 6 7', {}, "5-6 6-7"),
    ('"from" "to" "weight" / "7" 1 2 0.5 / "3" 2 3 4', {}, "1-2=0.5 2-3=4"),
    ('"left" "right" / "1" 5 6 / "2" 6 7', {}, "5-6 6-7"),
    ("from to / 1 a b / 2 b c", {}, "a-b b-c"),
    ('"","from","to" / "1","a","b"', {}, "a-b"),
    ("0,a,b / 1,b,c", {}, "a-b b-c"),
    ("3,a,b,2 / 8,b,c,1", {}, "a-b=2 b-c=1"),
    (",0,1,2 / 0,5,6,0.5 / 1,6,7,2", {}, "5-6=0.5 6-7=2"),
    ("0,1 / a,b / b,c", {}, "a-b b-c"),
    ("0 1 2 / 1 2 3", {}, "0-1=2 1-2=3"),
    # Counts
    ("4 3 / 0 1 / 1 2 / 2 3", {"header": True}, "0-1 1-2 2-3"),
    ("4 3 / 0 1 / 1 2 / 2 3", {"header": False}, "0-1 1-2 2-3 3-4"),
    ("4 2 / 0 1 7 / 4 2 1", {"header": True}, "0-1=7 2-4=1"),
    ("3 1 / 1 2 / 2 3", {}, "1-2 1-3 2-3"),
    ("3 / 0 1 / 1 2", {}, "0-1 1-2"),
    ("3 / 2 / source target / 0 1 / 1 2", {}, "0-1 1-2"),
    # Matrices
    ("0,1,1 / 1,0,0 / 1,0,0", DENSE, "0-1 0-2"),
    ("0,1,2 / 0,1,1 / 1,0,0 / 1,0,0", DENSE, "0-1 0-2"),
    (",b,a / a,2,0 / b,0,0", DENSE, "a>b=2"),
    ("My matrix / id,a,b,c / a,,1 / b,1 / c", DENSE, "a-b c"),
    ('"a" "b" / "a" 0 1 / "b" 1 0', DENSE, "a-b"),
    ("a b / 0 1 / 0 0", DENSE, "a>b"),
    ("a 0 1 / b 1 0", DENSE, "a-b"),
    (",5,7 / 5,0,1 / 7,1,0", DENSE, "5-7"),
    (",#a,b / #a,0,1 / b,1,0", DENSE, "#a-b"),
    (",1,1 / 1,, / 1,,", DENSE, "0-1 0-2"),
    (",1, / 1,,1 / ,1,", DENSE, "0-1 1-2"),
    (",0.5,2 / 0.5,,3 / 2,3,", DENSE, "0-1=0.5 0-2=2 1-2=3"),
    (",4,2 / 4,,3 / 2,3,", DENSE | {"header": False}, "0-1=4 0-2=2 1-2=3"),
    ("0 1 3", DENSE, "column:0 row:0-column:1=1 row:0-column:2=3"),
    (",x,y / a,1,0 / b,0,1", DENSE, "row:a-column:x row:b-column:y"),
    ("0 1 1 / 1 0 0 / 1 0 0", {"format": "edgelist"}, "0-1=1"),
    ("1 2 3 / 2 3 1 / 3 1 2", {}, "1-2=3 1-3=2 2-3=1"),
    # Hashtags
    ("source,target / #art,ann / #art,#music / ann,bo", {}, "#art-#music #art-ann ann-bo"),
    ("source target / #art ann / # a note / %a #art / #note", {}, "#art-%a #art-ann"),
    ("source,target / #art,ann / ann,bo", {"comments": True}, "ann-bo"),
    ("#art ann / ann #art", {"comments": False}, "#art-ann"),
    ("#1 2 / 3 4", {}, "3-4"),
    # Names, delimiters and relations
    ("NA null / nan None", {}, "NA-null nan-None"),
    ("inf NaN / a inf", {}, "inf-NaN inf-a"),
    ("1::10::5::978300760", {}, "1-10=5"),
    ("1::1::5::978300760", TYPES, "user:1-movie:1=5"),
    ("std::map std::set", {}, "std::map-std::set"),
    ('"a::b"::"c"', {"delimiter": "::"}, "a::b-c"),
    ("a likes b / b knows c", {}, "a-b b-c"),
    ("head relation tail / a likes b", {}, "a-b"),
    ("subject,predicate,object / 1,likes,2 / 2,likes,3", {}, "1-2 2-3"),
    ("1 7 2 / 2 7 3", {"format": "triples"}, "1-2 2-3"),
    ("a pp b c / d", {"format": "sif"}, "a-b a-c d"),
    # Columns
    ("userId,movieId,rating,timestamp / 1,1,4.5,964982703", TYPES, "user:1-movie:1=4.5"),
    ("protein1 protein2 combined_score / 1 2 900 / 2 3 1", {}, "1-2 2-3"),
    ("trip,start_station,end_station / 9,1,2 / 8,2,3 / 7,3,1", {}, "1-2 1-3 2-3"),
    ("order,buyer,seller / 9,1,2 / 8,2,3", {"source": "buyer", "target": "seller"}, "1-2 2-3"),
    ("node,neighbor / \"'=a\",'=b", {}, "=a-'=b"),
]

AMBIGUOUS_CASES = [
    ("user_id,movie_id / 1,1 / 1,2 / 2,1", r'types=\("user", "movie"\).*types=False'),
    ("student,course / 1,1 / 1,2 / 2,1", "types="),
    ("userid;artistid;plays / 1;2;7 / 2;3;1", "types="),
    ("author,book / Emma,Persuasion / Austen,Emma / author,book", "types="),
    ("1 2 1082040961 / 2 3 1082155839", "times.*weighted="),
    ("a,b,1082040961000 / b,c,1082155839000", "times.*weighted="),
    ("a b 20240131", "times.*weighted="),
    ("a b 20240131235959", "times.*weighted="),
    ("a b 0 / b c 1082155839", "times.*weighted="),
    ("# user_id movie_id / 1 1 / 1 2 / 2 1", "types="),
    ("4 3 / 0 1 / 1 2 / 2 3", "line 1.*header="),
    ("4 3 / 1 2 / 2 3 / 3 4", "header="),
    ("2 1 / 0 1 / 1 0", "header="),
    ("3 2 / a b / b c", "header="),
    ("4 4 3 / 1 2 5 / 2 3 1 / 3 4 2", "header="),
    ("4 3 / 0 1 5 / 1 2 1 / 2 3 2", "header="),
    ("0,1,1 / 1,0,0 / 1,0,0", 'format="dense"'),
    ("0 2.5 0 / 0 0 7 / 3 0 0", 'format="dense"'),
    (",a,b / a,0,1 / b,1,0", 'format="dense"'),
    ("a,b,c / 0,1,1 / 1,0,0 / 1,0,0", 'format="dense"'),
    ("a,0,1,1 / b,1,0,0 / c,1,0,0", 'format="dense"'),
    (" / ".join(f"{index},{index % 7},{index % 5 + 1}" for index in range(30)), "index.*source=1"),
    ("1,2,-4,1289241911", 'negative="drop".*weighted=False'),
    ("#art ann / ann #music", "line 1.*comments="),
    ("ann bo / #art ann / #music bo", "line 2.*comments="),
    ("order,buyer,seller,price / 1,ann,bo,2.5", "source= and target="),
    ("order,buyer,seller / 1,2,3 / 4,5,6", "source= and target="),
    ("1 likes 2 / 2 likes 3", 'format="triples"'),
    ("ann Up good / bo Jaws bad", 'format="triples"'),
]


@pytest.mark.parametrize("ending", ["\n", "\r\n\r\n"])
@pytest.mark.parametrize(("content", "options", "expected"), VALID_CASES)
def test_inferred_schema_gives_expected_graph(
    content, options, expected, ending, write_file, format_graph
):
    text = ("" if ending == "\n" else "\ufeff") + content.replace(" / ", ending) + ending
    assert format_graph(graphemb.read_graph(write_file(text), **options)) == expected


@pytest.mark.parametrize(("content", "message"), AMBIGUOUS_CASES)
def test_ambiguous_file_error_names_the_option(content, message, write_file):
    with pytest.raises(ValueError, match=f"edges.txt.*{message}"):
        graphemb.read_graph(write_file(content.replace(" / ", "\n")))


def test_weighted_tree_is_not_mistaken_for_index_column(write_file):
    rows = "".join(f"{index},{index // 3 + 40},{index % 4 + 1}\n" for index in range(30))
    assert graphemb.read_graph(write_file(rows)).num_nodes == 40


@pytest.mark.parametrize(
    ("content", "message"), [(",4,2\n4,,3\n2,3,\n", "header="), (",,1\n,,\n1,,\n", "its zeros")]
)
def test_matrix_with_ambiguous_empty_fields_raises(content, message, write_file):
    with pytest.raises(ValueError, match=message):
        graphemb.read_graph(write_file(content), format="dense")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("3\n0 1\n1 2\n", "1 lone count skipped"),
        ("1::1::5::978300760\n", "types= keeps them apart"),
        ("# Directed graph\n1 2\n", "a comment says directed (directed=True"),
        ("3 4\n#1 2\n", "1 comment shaped like data skipped, from line 2"),
        ("from,to\n# 1 fan,bo\nann,bo\n", "1 comment shaped like data"),
        ("".join(f"{index % 9} {index}\n" for index in range(30)), "types= keeps them apart"),
    ],
)
def test_inference_warnings_are_logged(content, warning, write_file, caplog):
    graphemb.read_graph(write_file(content))
    assert warning in caplog.text


@pytest.mark.parametrize(
    "column_names",
    re.split(
        " ",
        "source,target from,to user1,user2 id_1,id_2 u,v FromNodeId,ToNodeId src_ip,dst_ip gene_a,gene_b "
        "follower_id,followee_id user,friend caller,callee citing_paper,cited_paper id,parent_id "
        "userid,friendid protein1,protein2 sender,recipient",
    ),
)
def test_column_names_imply_one_node_type(column_names):
    assert keywords.two_kinds(*column_names.split(",")) is None


@pytest.mark.parametrize(
    "column_names",
    re.split(" ", "userId,movieId user,item uid,iid paper,subject buyer,product from_user,to_shop"),
)
def test_column_names_imply_two_node_types(column_names):
    assert keywords.two_kinds(*column_names.split(","))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_types_keep_endpoint_ids_separate(read_named_edges, pairs):
    actual = read_named_edges(
        "u,v\n" + "".join(f"{u},{v}\n" for u, v in pairs), header=True, repeats="count", **TYPES
    )
    assert actual == {(f"user:{u}", f"movie:{v}"): pairs.count((u, v)) for u, v in pairs}


@pytest.mark.parametrize("number_format", ["%.18e", "%.1f", "%f", "%d"])
def test_float_formatted_ids_are_read_as_integers(number_format, tmp_path):
    np.savetxt(tmp_path / "a.txt", [[1, 20], [20, 300]], number_format)
    graph = graphemb.read_graph(tmp_path / "a.txt", features=tmp_path / "a.txt")
    assert graph.names == ["1", "20", "300"] and graph.features[:, 0].tolist() == [20, 300, 0]
    assert list(graphemb.read_labels(tmp_path / "a.txt")) == ["1", "20"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",a,b / a,n/a,1 / b,1,0", "line 2: the entry 'n/a'"),
        (",a,b / a,0,1 / b,1,0 / Total,1,1", "only one side has 'Total'"),
        ("#DIV/0!,1 / 1,0", "line 1: the entry '#DIV/0!'"),
        ("0 1 1 / 1 0", "line 2: 2 entries where 3"),
    ],
)
def test_malformed_dense_matrix_raises(content, message, write_file):
    with pytest.raises(ValueError, match=message):
        graphemb.read_graph(write_file(content.replace(" / ", "\n")), **DENSE)


@pytest.mark.parametrize(
    "content",
    ["f1,f2,id / 5,6,a", ",id,f1,f2 / 0,a,5,6", '"f1" "f2" / "a" 5 6', "who,name,id / a,5,6"],
)
def test_node_column_of_feature_file_is_inferred(content, write_file):
    path = write_file(content.replace(" / ", "\n"))
    assert graphemb.as_graph([("a", "b")], features=path).features.tolist() == [[5, 6], [0, 0]]


def test_published_bipartite_tables():
    parts = [
        graphemb.read_graph(get_data_path(f"acm/p{node_type[0]}.txt"), types=("paper", node_type))
        for node_type in ("author", "subject")
    ]
    assert graphemb.Graph.union(parts).node_types.bincount().tolist() == [4019, 7167, 60]
    listens = graphemb.read_graph(
        get_data_path("listens/user_artist.dat"), types=("user", "artist")
    )
    assert (listens.num_nodes, listens.num_edges) == (1892 + 17_632, 92_834)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a b\nb c\n", {"source": 1}),
        ("1 5 2\n2 7 3\n", {"weight": 1}),
        ("from,to\na,b\n", {"source": "to", "target": 1}),
    ],
)
def test_column_with_two_roles_raises(content, options, write_file):
    with pytest.raises(ValueError, match="would both be the column"):
        graphemb.read_graph(write_file(content), **options)


def test_unused_weight_column_is_logged(write_file, caplog):
    graphemb.read_graph(write_file("a b 2\nb c 3\n"), source=1, target=0)
    assert "column 2 not used (weight=2" in caplog.text


def test_hashtags_keep_their_features_and_labels(write_file):
    features = write_file("ann,3\n#art,1\nbo,2\n", "features.txt")
    graph = graphemb.read_graph(write_file("source,target\n#art,ann\nann,bo\n"), features=features)
    assert graph.features[:, 0].tolist() == [1, 3, 2]
    assert join_labels(graph.names, features)[1] == [["1"], ["3"], ["2"]]


def test_manual_lists_the_inference_rules():
    manual = " ".join((Path(__file__).parents[3] / "docs/files.md").read_text().split())
    rules = re.findall(r"^\d\. .*(?:\n   .*)*", heuristics.__doc__, re.MULTILINE)
    assert len(rules) == 9 and all(" ".join(rule.split()) in manual for rule in rules)
