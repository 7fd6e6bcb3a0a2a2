from actionproof.tools.serialization import serialize_return_value


def test_serialize_return_value_sorts_sets():
    result = {"tags": set("hgfedcba"), "rows": [(frozenset({"y", "x"}),)]}
    assert serialize_return_value(result) == '{"tags":["a","b","c","d","e","f","g","h"],"rows":[[["x","y"]]]}'
