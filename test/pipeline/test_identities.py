from dataclasses import replace

import numpy as np

from instseg_ros.core.instances import MAX_ID
from instseg_ros.pipeline.identities import Identities
from support import random_instances


def ids_at(identities, frame, *lefts, labels=None):
    found = random_instances(np.random.default_rng(0), (8, 8), len(lefts))
    boxes = np.array([(left, 0, left + 40, 100) for left in lefts], np.float32).reshape(-1, 4)
    found = replace(found, boxes=boxes, labels=np.array(labels or [0] * len(lefts), int))
    return identities.assign(found, frame / 30).ids


def test_two_that_cross_keep_their_ids_while_one_is_hidden():
    identities = Identities()
    for frame in range(60):
        right, left = 5 * frame, 300 - 5 * frame
        if abs(right - left) < 40:
            assert ids_at(identities, frame, right) == [1]
        else:
            assert ids_at(identities, frame, right, left) == [1, 2]


def test_an_id_outlasts_a_brief_miss_and_a_change_of_class_but_not_a_long_absence():
    identities = Identities()
    assert ids_at(identities, 0, 100) == [1]
    assert ids_at(identities, 1) == []
    assert ids_at(identities, 10, 300, 102, labels=[0, 7]) == [2, 1]
    assert ids_at(identities, 200, 102) == [3]


def test_ids_wrap_round_past_those_in_use():
    identities = Identities()
    ids_at(identities, 0, 0)
    identities._next = MAX_ID - 1
    assert ids_at(identities, 1, 0, 200, 400) == [1, MAX_ID, 2]


def test_the_cyclist_keeps_one_id_until_the_cut(tuned, street):
    stream = tuned.stream()
    results = [stream(frame) for frame in street[116:142]]
    cyclists = {each.ids[each.names.index("person")] for each in results[:12]}
    assert len(cyclists) == 1
    assert not {number for each in results[:21] for number in each.ids} & {n for each in results[21:] for n in each.ids}
