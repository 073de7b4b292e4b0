"""Class names, and ONNX files that are unknown, damaged or hostile."""

import onnx
import pytest
import torch
from onnx import TensorProto, helper

from exports import NAMES, SIDE, picture, write, write_detr, write_yolo
from instseg_ros import Segmenter
from instseg_ros.core.errors import ModelError
from instseg_ros.models.loading import load_model


def described(path, text):
    path.with_suffix(".yaml").write_text(f"weights: {path.name}\n{text}")
    return path.with_suffix(".yaml")


def names_of(model):
    return load_model(model).model.config.class_names


def test_yolo_names_come_from_the_user_the_file_or_numbers(tmp_path, caplog):
    path = write_yolo(tmp_path / "a.onnx", names=str({0: "Möhre", 1: "it's", 2: "a, b"}))
    assert names_of(path) == ("Möhre", "it's", "a, b")
    assert names_of(described(path, "class_names: [x, y, z]")) == ("x", "y", "z")
    assert names_of(write_yolo(tmp_path / "b.onnx", names="")) == ("class_0", "class_1", "class_2")
    assert "no class names" in caplog.text
    with pytest.raises(ModelError, match=r"says nothing of its classes.*class_names"):
        load_model(write_yolo(tmp_path / "c.onnx", end_to_end=True, names=""))


def test_names_are_never_run(tmp_path):
    path = write_yolo(tmp_path / "a.onnx", names=f"{{0: open({str(tmp_path / 'ran')!r}, 'w')}}")
    with pytest.raises(ModelError, match="not of the form"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


def test_rf_detr_names(tmp_path, caplog):
    bgr, _ = picture(blue=(0.5, 0.5))
    coco = Segmenter(write_detr(tmp_path / "coco.onnx", (1, 2, 90), 91, masks=None))
    assert (coco(bgr).names, coco.config.category_ids[-1]) == (["toothbrush"], 90)
    assert "layout of COCO's" in caplog.text
    own = write_detr(tmp_path / "own.onnx")
    assert Segmenter(described(own, "class_names: [a, b, c]"))(bgr).names == ["c"]
    assert Segmenter(described(own, "class_names: [a, b]\nclass_slots: [2, 3]"))(bgr).names == ["a"]


@pytest.mark.parametrize(
    ("make", "text", "cause"),
    [
        (write_yolo, "class_names: [a, b]", "has 3 classes, but class_names has 2"),
        (write_yolo, "input_size: 320", "fixed at 256x256"),
        (write_yolo, "nms_io: 0.5", "nms_io: Extra inputs"),
        (write_detr, "class_names: [a]", "has 3 classes, but class_names has 1"),
        (write_detr, "class_names: [a, b, c, d, e]", "logits for 4 classes"),
        (lambda path: write_yolo(path, dynamic=True), "input_size: 300", "multiple of 32"),
        (lambda path: write_detr(path, rfdetr_inference="{"), "", "Invalid JSON"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, make, text, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(described(make(tmp_path / "model.onnx"), text))


class Gives(torch.nn.Module):
    def __init__(self, *shapes):
        super().__init__()
        self.shapes = shapes

    def forward(self, image):
        return tuple(image.mean() + torch.zeros(shape) for shape in self.shapes)


@pytest.mark.parametrize(
    ("shapes", "task", "found"),
    [
        ([(1, 84, 1344)], "detect", r"gives out0 \[1, 84, 1344\], for the task 'detect'"),
        ([(1, 4032, 38), (1, 32, 64, 64)], "segment", r"gives out0 \[1, 4032, 38\], out1 \[1, 32, 64, 64\]"),  # YOLOv5
        ([(1, 1000)], "segment", r"gives out0 \[1, 1000\]"),
    ],
)
def test_an_unknown_graph_is_described(tmp_path, shapes, task, found):
    path = write(tmp_path / "a.onnx", Gives(*shapes), ["x"], [f"out{n}" for n in range(len(shapes))], {"task": task})
    with pytest.raises(ModelError, match=rf"takes x \[1, 3, 256, 256\] and {found}. Expected .*YOLO-seg.*RF-DETR-Seg"):
        load_model(path)


def test_other_files_that_cannot_be_served(tmp_path):
    good, bad = write_yolo(tmp_path / "good.onnx"), tmp_path / "bad.onnx"
    with pytest.raises(ModelError, match="no weights file"):
        load_model(bad)
    with pytest.raises(ModelError, match="give it as `model`"):
        load_model(weights=good)
    for content in (b"", b"version https://git-lfs", good.read_bytes()[:5000]):
        bad.write_bytes(content)
        with pytest.raises(ModelError, match="truncated or not an ONNX file"):
            load_model(bad)
    for shape, cause in (((1, 1, SIDE, SIDE), r"takes x \[1, 1, 256, 256\]"), ((2, 3, SIDE, SIDE), "batch size of 1")):
        with pytest.raises(ModelError, match=cause):
            load_model(write(bad, Gives((1, 4)), ["x"], ["y"], shape=shape))
    model = onnx.load(good)
    model.graph.node[-1].op_type = "Invented"
    onnx.save(model, bad)
    with pytest.raises(ModelError, match=r"cannot read the graph.*Invented"):
        load_model(bad)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = write_yolo(tmp_path / "model/a.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="a.data", convert_attribute=True)
    return path


def test_external_data_beside_the_file_is_read(external):
    assert Segmenter(external)(picture(red=(0.5, 0.5))[0]).names == [NAMES[0]]
    data = external.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ModelError, match="is truncated"):
        load_model(external)
    data.unlink()
    with pytest.raises(ModelError, match="not beside it"):
        load_model(external)


@pytest.mark.parametrize("holder", ["weights", "subgraph"])
@pytest.mark.parametrize("location", ["../private", "{}/private", "link"])
def test_external_data_outside_the_folder_is_not(external, tmp_path, location, holder):
    (tmp_path / "private").write_bytes(bytes(4))
    (external.parent / "link").symlink_to(tmp_path / "private")
    tensor = TensorProto(name="taken", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.format(tmp_path))
    model = onnx.load(external, load_external_data=False)
    if holder == "weights":
        model.graph.initializer.append(tensor)
    else:
        branch = helper.make_graph([helper.make_node("Constant", [], ["y"], value=tensor)], "branch", [], [])
        model.graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch))
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside its folder"):
        load_model(external)
