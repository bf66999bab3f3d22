"""NonMaxSuppression, beyond the few boxes of ONNX's own tests."""

import numpy as np
import pytest

from operator_testing import assert_agrees, build, floats, ints, noise, run, session_opener

NODES = "y = NonMaxSuppression(b, s, most, overlap, score)"


def boxes_in(extent, images, count):
    random = np.random.default_rng(count)
    starts = random.random((images, count, 2)) * extent
    return np.concatenate([starts, starts + random.random((images, count, 2)) * 20], 2).astype(np.float32)


def feeds_of(boxes, scores, most=10**9, overlap=0.3, score=-9):
    return {"b": boxes, "s": scores, "most": ints(most), "overlap": floats(overlap), "score": floats(score)}


def test_any_count_limit_and_threshold_with_ties_and_flipped_corners(open_session):
    runs = []
    for count, most, score in [
        (100, 7, -9),
        (33, 99, 0.5),
        (64, 99, 9),
        (0, 5, 0),
        (300, 0, 0),
        (300, 2**63 - 1, -1),
    ]:
        boxes = boxes_in(40, 2, count)
        boxes[:, ::3] = boxes[:, ::3, [2, 3, 0, 1]]
        runs.append(feeds_of(boxes, noise(2, 3, count).round(1), most, score=score))
    assert_agrees(open_session, build(11, NODES, runs[0], {}), runs)


def test_a_chain_in_which_each_box_decides_the_next(open_session):
    left = np.arange(200, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 1.9, 0 * left + 1], 1)[None]
    (selected,) = run(open_session, 11, NODES, feeds_of(boxes, -left[None, None] / 100))
    assert selected[:, 2].tolist() == list(range(0, 200, 2))


def test_scores_and_boxes_that_are_no_numbers(open_session):
    boxes = np.tile(floats(0, 0, 1, 1), (1, 5, 1))
    boxes[0, 1, 0] = np.nan
    boxes[0, 4] += 5
    feeds = {"b": boxes, "s": floats(np.nan, 1, np.inf, 2, -np.inf)[None, None]}
    (selected,) = run(
        open_session,
        11,
        "y = NonMaxSuppression(b, s, most, overlap)",
        feeds,
        most=ints(9),
        overlap=floats(0.5),
    )
    assert selected[:, 2].tolist() == [2, 1, 4]


@pytest.mark.parametrize("is_centred", [0, 1])
def test_boxes_of_every_size_in_groups_that_lie_far_apart(is_centred):
    random = np.random.default_rng(0)
    starts = random.random((1500, 2)) * 50 + random.integers(0, 5, (1500, 1)) * 1000
    sizes = random.random((1500, 2)) ** 4 * random.choice([0, 30, 900], (1500, 1), p=[0.02, 0.9, 0.08])
    boxes = np.hstack([starts, sizes if is_centred else starts + sizes])
    extreme = boxes.copy()
    extreme[:3, 2] = [np.inf, 1e30, -1e30]
    runs = [{"b": each[None].astype(np.float32), "s": noise(1, 2, 1500)} for each in (boxes, extreme)]
    nodes = f"y = NonMaxSuppression<center_point_box = {is_centred}>(b, s, n, t)"
    with session_opener("vulkan") as open_session:
        assert_agrees(open_session, build(11, nodes, runs[0], {"n": ints(3000), "t": floats(0.05)}), runs)


def test_more_candidates_are_tried_only_if_the_best_do_not_fill_the_limit():
    scores = np.linspace(1, 0, 2500, dtype=np.float32)[None, None]
    spread, piled = boxes_in(900, 1, 2500), boxes_in(900, 1, 2500)
    piled[0, :1400] = piled[0, 0]
    runs = [feeds_of(boxes, scores, most=20) for boxes in (spread, piled)]
    with session_opener("vulkan") as open_session:
        model = build(11, NODES, runs[0], {})
        session = open_session(model)
        assert_agrees(lambda _: session, model, runs[:1])
        few = session.stats()
        assert_agrees(lambda _: session, model, runs[1:])
        assert few["host_ops"] == 0 < few["waits"] < session.stats()["waits"]


def test_the_steps_depend_on_the_largest_group_and_not_on_all_boxes():
    dispatches = []
    with session_opener("vulkan") as open_session:
        for classes in (20, 60):
            boxes = boxes_in(30, 1, 64 * classes) + (np.arange(64 * classes) // 64 * 100)[:, None]
            feeds = feeds_of(boxes.astype(np.float32), noise(1, 1, 64 * classes))
            model = build(11, NODES, feeds, {})
            session = open_session(model)
            assert_agrees(lambda _, session=session: session, model, [feeds])
            dispatches.append(session.stats()["dispatches"])
    assert dispatches[0] == dispatches[1]
