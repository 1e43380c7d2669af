import pytest

from leafscope.training.thresholds import find_confidence_threshold


@pytest.mark.parametrize(("correct_count", "expected"), [(11, 0.625), (10, None)])
def test_confidence_threshold_needs_enough_correct_answers(correct_count, expected):
    answers = [(0.6, False)] * 5 + [(0.82, True)] * correct_count

    def check_answers(threshold):
        return [is_correct for confidence, is_correct in answers if confidence >= threshold]

    assert find_confidence_threshold(check_answers) == expected
