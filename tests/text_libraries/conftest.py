import pytest

from edgekit.binding.libraries import Libraries
from tests.support.libraries import Crate


@pytest.fixture(scope="module")
def crate_agrees():
    """Each question about a template also goes to the crate, whose answer must be the wheel's."""
    crate, by_wheels = Crate(None), Libraries.answer

    def by_both(libraries, question):
        answer = by_wheels(libraries, question)
        if question["ask"] in ("render", "undeclared"):
            assert crate.answer(question) == answer
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Libraries, "answer", by_both)
        yield
