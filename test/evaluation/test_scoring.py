import pytest

from instseg_ros.evaluation.scoring import Matching


def test_precision_recall_threshold_and_mistakes():
    def box(image, x, **fields):
        return {"image_id": image, "category_id": 0, "bbox": [x, 0, 10, 10], "iscrowd": 0} | fields

    truth = [box(1, 0), box(1, 20), box(2, 0), box(2, 40, iscrowd=1)]
    found = [box(1, 0, score=0.9), box(1, 20, score=0.62), box(2, 20, score=0.48), box(2, 40, score=0.99)]
    matching = Matching([{"id": 1}, {"id": 2}], [0, 1], truth, found, "bbox")
    assert 0.48 <= matching.best_threshold() < 0.62
    assert matching.by_category(0.5) == {0: pytest.approx((3, matching.ap, matching.ap50, 100, 200 / 3))}
    assert matching.by_category(0.1)[0].precision == pytest.approx(200 / 3)
    assert matching.mistakes(0.1) == {1: 0, 2: 2}
