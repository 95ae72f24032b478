from rlspec import ReplayBuffer
from rlspec_properties.adapters import ref
from rlspec_properties.strategies import Add, History, Read
from tests.specimen import behind, check


@behind(ref.Buffer, "buffer_class")
class StoresNothing(ReplayBuffer):
    def add(self, row):
        pass


def test_a_read_that_raises_for_want_of_rows_is_no_second_defect():
    result = check(StoresNothing, "buffer.episodes", History(2, (Add(), Read())))
    assert {each.kind for each in (*result.failures, *result.hidden)} == {"wrong rows: len"}
