"""The status of a photo with so many leaves that a few false alarms are expected."""

from collections.abc import Sequence
from dataclasses import replace

from leafscope.diagnosis.results import Diagnosis
from leafscope.inference.findings import Leaf

# Of a tiled photo's healthy leaves. In validation mosaics, none of 1,117 were called diseased and
# 5.5% abnormal; the margin is for neighbouring leaves, which err together.
FALSE_DISEASED_RATE, FALSE_ABNORMAL_RATE = 0.01, 0.07
MAX_PHOTO_FALSE_ALARM_RATE = 0.04
MIN_DECISIVE_FRACTION = 1 / 3  # of the leaves; with very few, no count would be significant


def discount_false_alarms(diagnosis: Diagnosis, leaves: Sequence[Leaf]) -> Diagnosis:
    """Make a diseased or abnormal photo uncertain if chance explains its number of such leaves.

    `leaves` are all that decided `diagnosis`, listed or not. They keep their own statuses.
    """
    from scipy.special import bdtrc  # slow to import

    def is_significant(count: int, rate: float) -> bool:
        is_decisive = count >= MIN_DECISIVE_FRACTION * len(clear)
        return is_decisive or bool(bdtrc(count - 1, len(clear), rate) <= MAX_PHOTO_FALSE_ALARM_RATE)

    clear = [leaf for leaf in leaves if leaf.reason != "weak_box"]
    if (
        diagnosis.health != "diseased"
        or is_significant(sum(leaf.status == "diseased" for leaf in clear), FALSE_DISEASED_RATE)
        or is_significant(sum(leaf.health == "diseased" for leaf in clear), FALSE_ABNORMAL_RATE)
    ):
        return diagnosis
    diagnosis = replace(diagnosis, status="uncertain", abnormal=False, conditions=(), health=None)
    return replace(diagnosis, reason="few_diseased_leaves")
