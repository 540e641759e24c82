import pytest

from bus.base.operation import PUBLISHED, operation
from bus.work import messages


def test_a_second_operation_cannot_take_a_name():
    def send(tx): ...

    with pytest.raises(ValueError, match="already an operation named 'send'"):
        operation()(send)
    assert PUBLISHED["send"] is messages.send
