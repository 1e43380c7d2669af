import json

import numpy as np
import pytest
from anomaly import leaves
from inference.stand_in_bundle import substitute_bundle
from sklearn.metrics import adjusted_rand_score

import leafscope
from leafscope.anomaly.autoencoder_detector import prepare_input
from leafscope.core.errors import UsageError

MEMBER_KEYS = ["schema", "source", "cluster", "by_k", "distance"]


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    return leaves.write_stack_dataset(tmp_path_factory.mktemp("stacks"))


@pytest.mark.integration
def test_symptom_only_in_near_infrared_separates_clusters(stacks, run_cli, tmp_path):
    photos = stacks / "test", stacks / "fit/0.tif", "missing.tif"
    options = "--json", "--out", tmp_path, "--csv", tmp_path / "clusters.csv"
    status, stdout, _ = run_cli("cluster", *photos, *options)
    *members, missing = map(json.loads, stdout.splitlines())
    assert (status, missing["cluster"], missing["error"]) == (1, None, "no such file")
    assert sum((m["cluster"] > 1) == ("diseased" in m["source"]) for m in members) >= 12
    summary = json.loads((tmp_path / "clusters.json").read_text())
    assert [quality["k"] for quality in summary["quality"]] == [2, 3, 4]
    assert len(list(tmp_path.glob("cluster-*.jpg"))) == summary["k"]
    assert len((tmp_path / "clusters.csv").read_text().splitlines()) == 15


def test_json_keys_and_csv_columns_on_a_stand_in_encoder(run_cli, tmp_path, monkeypatch):
    substitute_bundle(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    photos = [f"{seed}.png" for seed in range(12)]
    for seed, photo in enumerate(photos):
        leaves.generate_rgb_leaf(seed, leaves.BROWN_SPOT if seed >= 8 else None).save(photo)
    options = "-k", 2, "--out", "out", "--csv", "clusters.csv"
    status, stdout, _ = run_cli("cluster", *photos, "missing.png", *options)
    assert status == 1 and "Cluster 2: " in stdout

    summary = json.loads((tmp_path / "out/clusters.json").read_text())
    *members, missing = summary["members"]
    clusters = [member["cluster"] for member in members]
    assert clusters[:8].count(1) >= 7 and clusters[8:] == [2] * 4
    assert list(summary) == ["schema", "method", "k", "features", "quality", "members"]
    assert list(summary["quality"][0]) == ["k", "silhouette", "davies_bouldin"]
    assert list(members[0]) == MEMBER_KEYS and list(missing) == [*MEMBER_KEYS, "error"]
    assert list(members[0]["by_k"]) == ["2", "3", "4"]
    lines = (tmp_path / "clusters.csv").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("source,cluster,distance,error", "missing.png,,,no such file")


@pytest.mark.integration
def test_clusters_of_real_photos_follow_symptoms(data):
    classes = ("healthy", "rust", "phoma")
    photos = [p for name in classes for p in sorted((data / "coffee/train" / name).iterdir())[:14]]
    result, targets = leafscope.cluster(photos), np.repeat([0, 1, 2], 14)
    assert adjusted_rand_score(targets > 0, [member.cluster for member in result.members]) > 0.6
    assert adjusted_rand_score(targets, [member.by_k[3] for member in result.members]) > 0.6
    assert "healthy" in result.get_members(1)[0].source


def test_clu_ae_input_includes_the_nir_to_red_ratio():
    image = leaves.CAMERA.read(leaves.generate_leaf(0))
    assert prepare_input(image, 16, with_ratio=True).bands[3:] == ("nir", "NIR/R")


@pytest.mark.integration
def test_clu_ae_clusters_on_the_selected_features(stacks, tmp_path, monkeypatch):
    substitute_bundle(monkeypatch, tmp_path)
    monkeypatch.setenv("LEAFSCOPE_CACHE", str(tmp_path / "cache"))

    def cluster_on(features):
        photos = sorted(stacks.glob("test/*/*"))[3:9]
        return leafscope.cluster(photos, method="clu-ae", features=features, side=32, epochs=2)

    automatic = cluster_on(None)
    assert len(automatic.features) == 1 and automatic.draw_feature_sheet().width > 1000
    assert cluster_on(automatic.features).to_dict() == automatic.to_dict()
    assert len(cluster_on("all").features) == 64
    with pytest.raises(UsageError, match="from 1 to 64"):
        cluster_on("0,65")
