"""The files under deploy/, and their page of the manual, keep up with the server."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import binary_path

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/deployment.md").read_text()
COMPOSE = ROOT / "deploy/compose"
METRIC = re.compile(r"\b(?:tensord|process)_[a-z_]+")


def section(title):
    return MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]


@pytest.fixture(scope="module")
def options():
    """Each option of --help, with its placeholder, and its default or ""."""
    text = subprocess.check_output([binary_path(), "--help"], text=True)
    found = re.findall(r"^  (--\S+(?: \S+)?)  .*?(?:\(default: (.*)\))?$", text, re.MULTILINE)
    assert len(found) == text.count("\n  --") > 0
    return dict(found)


@pytest.fixture
def metrics(start_server, tmp_path):
    """The metrics of a server that keeps data and has served a request."""
    with start_server("--data-dir", tmp_path / "data").client() as client:
        client.listing()
        return client.request("GET", "/metrics").body.decode()


def test_the_manual_lists_every_option_with_its_default(options):
    rows = re.findall(r"^\| `(--.+?)` \|(.*?)\|", section("Options"), re.MULTILINE)
    assert {option: default.strip(" `") for option, default in rows} == options


def test_the_manual_lists_every_metric(metrics):
    assert set(METRIC.findall(section("Metrics"))) == set(re.findall(r"# TYPE (\w+)", metrics))


@pytest.mark.parametrize("file", ["alerts.yml", "grafana/dashboard.json"])
def test_queries_name_real_series(metrics, file):
    series = set(re.findall(r"^\w+", metrics, re.MULTILINE))
    queried = set(METRIC.findall((COMPOSE / file).read_text()))
    assert queried
    assert queried - series == set()


def test_every_panel_follows_the_chosen_instances():
    dashboard = json.loads((COMPOSE / "grafana/dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"]
            assert query.count('{instance=~"$instance"}') == len(METRIC.findall(query)) > 0


@pytest.mark.parametrize(
    "file",
    [
        "Dockerfile",
        "deploy/compose/compose.yaml",
        "deploy/healthcheck",
        "deploy/kubernetes/statefulset.yaml",
        "deploy/systemd/tensord.service",
    ],
)
def test_environment_variables_are_real_options(options, file):
    """The server ignores a variable that it does not know, so nothing else would tell."""
    known = {option.split()[0][2:].upper().replace("-", "_") for option in options}
    used = set(re.findall(r"(?<!-D)TENSORD_(\w+)", (ROOT / file).read_text()))
    assert used
    assert used - known == set()


def test_probes_pass_without_the_token(start_server, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    manifest = (ROOT / "deploy/kubernetes/statefulset.yaml").read_text()
    paths = re.findall(r"httpGet: \{ path: (\S+),", manifest)
    assert len(paths) == 2
    with start_server("--token-file", tmp_path / "token").client() as client:
        for path in paths:
            client.request("GET", path).ok()


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_the_image_is_healthy_only_while_the_server_runs(start_server, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    server = start_server("--token-file", tmp_path / "token")
    environment = os.environ | {"TENSORD_LISTEN": f"0.0.0.0:{server.address[1]}"}
    assert subprocess.call(ROOT / "deploy/healthcheck", env=environment) == 0
    server.stop()
    assert subprocess.call(ROOT / "deploy/healthcheck", env=environment) == 1


def test_the_example_job_names_every_shard_in_order():
    folder = ROOT / "deploy/kubernetes"
    count = int(re.search(r"count: (\d+)", (folder / "kustomization.yaml").read_text())[1])
    urls = re.findall(r"http://[\w.:-]+", (folder / "example/job.yaml").read_text())
    assert urls == [f"http://tensord-{shard}.tensord:8470" for shard in range(count)]
