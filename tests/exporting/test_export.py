import json
import shutil
from functools import cache

import ndonnx as nd
import numpy as np
import onnx
import pytest
from diagnosis.stand_in_models import build_model, draw_leaf
from inference.stand_in_bundle import substitute_bundle
from PIL import Image

import leafscope
from leafscope.core.errors import ModelError
from leafscope.exporting import api, graph, operators
from leafscope.imaging import geometry
from leafscope.inference.model_directory import SHIPPED_DIRECTORY
from leafscope.inference.session import OnnxSession
from leafscope.training import degradations

GROW_LIGHT_GAINS = 1.5, 0.55, 1.6
_build_cached_graph = cache(graph.build_graph)


@pytest.fixture
def cached_graphs(monkeypatch):
    """Trace each shipped model once for all the tests that do not alter the tracing."""
    monkeypatch.setattr(api, "build_graph", _build_cached_graph)


@pytest.fixture
def bundle(monkeypatch, tmp_path_factory):
    return substitute_bundle(monkeypatch, tmp_path_factory.mktemp("models"))


def walk_nodes(onnx_graph, tensor_types):
    """Yield each node, subgraphs included, with the tensor types of its inputs."""
    values = (*onnx_graph.input, *onnx_graph.value_info)
    tensor_types = tensor_types | {value.name: value.type.tensor_type for value in values}
    for node in onnx_graph.node:
        yield node, [tensor_types.get(name) for name in node.input]
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from walk_nodes(attribute.g, tensor_types)


def assert_loads_on_onnxruntime_1_20(model):
    """That version has no 8-bit or 16-bit arithmetic, and needs the length of Resize's `sizes`."""
    assert model.ir_version <= 10 and all(opset.version <= 21 for opset in model.opset_import)
    narrow_types = {getattr(onnx.TensorProto, t) for t in ("INT8", "UINT8", "INT16", "UINT16")}
    producers = {name: node.op_type for node in model.graph.node for name in node.output}
    for node, inputs in walk_nodes(onnx.shape_inference.infer_shapes(model).graph, {}):
        if node.op_type in ("Add", "Sub", "Mul", "Div"):
            assert not narrow_types & {tensor.elem_type for tensor in inputs if tensor}, node.name
        if node.op_type == "Resize" and not node.name.startswith("Inline"):
            assert producers[node.input[3]] == "Reshape", node.name


@pytest.mark.integration
@pytest.mark.parametrize("model", ["field", "fast"])
def test_exported_file_is_self_contained_and_matches_on_real_photos(
    model, cached_graphs, data, rust_photo, run_cli, tmp_path
):
    photos = sorted((data / "plantdoc/valid/images").iterdir())[:: 90 if model == "field" else 30]
    status, output, _ = run_cli("export", *photos, "--model", model, "--out", tmp_path / "m.onnx")
    assert status == 0 and f"{len(photos)} of {len(photos)} photos" in " ".join(output.split())
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    exported = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(exported)
    assert_loads_on_onnxruntime_1_20(exported)
    assert {node.domain for node in exported.graph.node} == {""}
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert metadata["format"] == "1" and json.loads(metadata["manifest"])["name"] == model

    session = OnnxSession(exported.SerializeToString(), 1)
    large_image = Image.open(rust_photo).resize((2000, 1500)).convert("RGBA")
    outputs = session.run_named(pixels=np.asarray(large_image))
    expected = leafscope.diagnose(large_image, model=model)
    assert (*outputs["status"], *outputs["label"]) == (expected.status, "apple/rust")
    assert geometry.compute_iou(outputs["boxes"][:1], np.array([expected.leaves[0].box])) > 0.9
    assert tuple(outputs["labels"]) == leafscope.load(model).spec.labels
    pixels = np.asarray(Image.open(rust_photo))
    for issue, degraded in [
        ("colour_cast", degradations.apply_gains(pixels, GROW_LIGHT_GAINS)),
        ("underexposed", degradations.apply_gains(pixels, 0.2)),
        ("blurred", degradations.apply_gaussian_blur(pixels, 4)),
    ]:
        outputs = session.run_named(pixels=degraded)
        assert (*outputs["status"], *outputs["photo_issue"]) == ("uncertain", issue)
    outputs = session.run_named(pixels=np.full((90, 120, 3), 128, np.uint8))
    assert (*outputs["status"], *outputs["label"], len(outputs["boxes"])) == ("no_leaf", "", 0)


@pytest.mark.integration
@pytest.mark.parametrize("add", [False, True])
def test_few_shot_model_is_exported_with_its_head_and_quality_thresholds(
    add, data, rust_photo, tmp_path
):
    for class_directory in (data / "beans/train").iterdir():
        (destination := tmp_path / "dataset" / f"bean___{class_directory.name}").mkdir(parents=True)
        for photo in sorted(class_directory.iterdir())[:3]:
            shutil.copy(photo, destination)
    model = leafscope.teach(tmp_path / "dataset", out=tmp_path / "model", add=add)
    beans = sorted((data / "beans/valid").glob("*/*"))[::15]
    purple = degradations.apply_gains(np.asarray(Image.open(beans[-1])), GROW_LIGHT_GAINS)
    photos = [rust_photo, purple, *beans]
    result = leafscope.export(model, out=tmp_path / "m.onnx", check=photos)
    assert (result.checked_count, result.mismatches) == (len(photos), ())
    assert_loads_on_onnxruntime_1_20(onnx.load(result.path))


@pytest.mark.integration
def test_multi_label_model_on_another_encoder_is_exported(bundle, tmp_path):
    model = leafscope.Model(*build_model("fewshot_added", bundle))
    images = [draw_leaf(), draw_leaf()[..., [1, 0, 2]], draw_leaf()[:, :50], draw_leaf()[40:41]]
    result = leafscope.export(model, out=tmp_path / "m.onnx", check=images)
    assert (result.checked_count, result.mismatches) == (len(images), ())
    assert_loads_on_onnxruntime_1_20(onnx.load(result.path))


@pytest.mark.integration
def test_failed_export_writes_and_replaces_nothing(cached_graphs, run_cli, tmp_path):
    (output_path := tmp_path / "m.onnx").write_text("existing")
    model_directory = shutil.copytree(SHIPPED_DIRECTORY / "fast", tmp_path / "copy")
    for arguments, expected_error in [
        (["--out", output_path], "--overwrite"),
        (["--out", tmp_path / "photo.jpg"], ".onnx"),
        (["--out", model_directory / "encoder.onnx", "--overwrite"], "model directory"),
        (["--out", output_path, "--overwrite", "--model", "severity"], "severity"),
        (["--out", output_path, "--overwrite", "--model", "fast", "missing.jpg"], "no such file"),
    ]:
        status, _, error = run_cli("export", *arguments)
        assert status == 2 and expected_error in " ".join(error.split())
    assert output_path.read_text() == "existing"


@pytest.mark.integration
def test_a_graph_that_fails_the_parity_check_is_not_written(bundle, tmp_path, monkeypatch):
    (output_path := tmp_path / "m.onnx").write_text("existing")
    resize, wrong_size = operators.resize_pixels, nd.asarray(np.array([48, 48]))
    monkeypatch.setattr(operators, "resize_pixels", lambda pixels, _: resize(pixels, wrong_size))
    model = leafscope.Model(*build_model("heads", bundle))
    with pytest.raises(ModelError, match="disagree on 3 of 3"):
        leafscope.export(model, out=output_path, overwrite=True)
    assert output_path.read_text() == "existing"


@pytest.mark.integration
def test_an_unreadable_photo_is_reported_and_the_rest_are_checked(
    cached_graphs, run_cli, rust_photo, tmp_path
):
    (broken_path := tmp_path / "broken.jpg").write_text("not a photo")
    output_path = tmp_path / "m.onnx"
    arguments = broken_path, rust_photo, "--model", "fast", "--out", output_path
    status, output, error = run_cli("export", *arguments)
    assert status == 1 and output_path.exists()
    assert "broken.jpg" in "".join(error.split()) and "1 of 1 photos" in " ".join(output.split())


@pytest.mark.integration
def test_a_wrong_graph_fails_even_if_no_photo_has_a_leaf(cached_graphs, tmp_path, monkeypatch):
    _build_cached_graph(leafscope.load("fast"))  # fill the cache before the operator is altered
    merge = operators.merge_boxes
    monkeypatch.setattr(operators, "merge_boxes", lambda xyxy, *rest: merge(xyxy / 2, *rest))
    with pytest.raises(ModelError, match="disagree"):
        leafscope.export("fast", out=tmp_path / "m.onnx", check=np.full((90, 90, 3), 128, np.uint8))


def test_a_directory_with_a_shipped_name_is_reported_as_ambiguous(tmp_path, monkeypatch):
    shutil.copytree(SHIPPED_DIRECTORY / "fast", tmp_path / "field")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match=r"write \./field"):
        leafscope.export("field", out="m.onnx")
    assert leafscope.load("./field").spec.name == "fast"
