import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from onnx import external_data_helper, helper, numpy_helper

from edgekit.files.models.onnx_files import external_files


def tensor(location):
    made = numpy_helper.from_array(np.ones(3, np.float32), "weight")
    external_data_helper.set_external_data(made, location, offset=0)
    return made


@given(st.lists(st.text(min_size=1, max_size=200), min_size=5, max_size=5))
def test_every_place_that_can_name_a_file(names):
    first, second, third, fourth, fifth = map(tensor, names)
    branch = helper.make_graph([], "branch", [], [], [second])
    nodes = [
        helper.make_node("If", [], [], then_branch=branch, alpha=0.5, axis=-1),
        helper.make_node("Constant", [], [], value=third),
    ]
    sparse = helper.make_sparse_tensor(fourth, fourth, [3])
    body = [helper.make_node("Constant", [], [], value=fifth)]
    model = helper.make_model(
        helper.make_graph(nodes, "graph", [], [], [first], sparse_initializer=[sparse]),
        functions=[helper.make_function("own", "f", [], [], body, [])],
    )
    assert external_files(model.SerializeToString()) == set(names)


@given(st.binary(max_size=40))
def test_other_bytes_name_nothing_or_are_refused(data):
    try:
        assert external_files(data) == set()
    except ValueError as error:
        assert "not protobuf" in str(error) or "cut short" in str(error)
