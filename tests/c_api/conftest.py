import pytest

import edgekit
from tests.support import tiny, tiny_idefics


@pytest.fixture(scope="session")
def recurrent(tmp_path_factory):
    source = tiny.save(tmp_path_factory.mktemp("lfm2"), "lfm2", max_position_embeddings=1024)
    return edgekit.convert(source, output=tmp_path_factory.mktemp("made"), chunk=16).bundle


@pytest.fixture(scope="session")
def picture_model(tmp_path_factory):
    source = tiny_idefics.save(tmp_path_factory.mktemp("idefics"))[0]
    return edgekit.convert(source, output=tmp_path_factory.mktemp("seeing")).bundle
