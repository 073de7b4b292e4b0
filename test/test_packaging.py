from pathlib import Path
from xml.etree import ElementTree

import pytest

import instseg_ros
from instseg_ros.core.files import ASSETS
from instseg_ros.core.settings import NodeSettings, TrackerNodeSettings
from instseg_trainer.settings import Training

ROOT = Path(__file__).parents[1]


def test_colcon_and_pip_state_one_version():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == instseg_ros.__version__


def test_every_subpackage_is_in_the_wheel():
    listed = (ROOT / "pyproject.toml").read_text()
    for marker in (each for top in ("instseg_ros", "trainer", "plugins") for each in (ROOT / top).rglob("__init__.py")):
        name = "instseg_" + ".".join(marker.parent.relative_to(ROOT).parts).removeprefix("instseg_")
        assert f'    "{name}",\n' in listed or marker.parent.name in ("msg", "srv")


def test_bundled_weights_stay_under_50_mb_and_have_cards():
    files = list(ASSETS.glob("*.safetensors"))
    assert 0 < sum(file.stat().st_size for file in files) < 50e6
    assert all(file.with_suffix(".md").is_file() for file in files)


@pytest.mark.parametrize(
    ("settings", "page"), [(NodeSettings, "ros"), (TrackerNodeSettings, "tracking"), (Training, "training")]
)
def test_every_parameter_is_documented(settings, page):
    text = (ROOT / f"docs/{page}.md").read_text().replace("`--", "`").replace("-", "_")
    assert [name for name in settings.model_fields if f"`{name}`" not in text] == []
