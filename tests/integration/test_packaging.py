"""The packages of the build that $TENSORD_BINARY belongs to."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import binary_path

ROOT = Path(__file__).parents[2]
FILES = {"bin/tensord", "lib/systemd/system/tensord.service", "share/man/man1/tensord.1.gz"}


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def version():
    return run(binary_path(), "--version").split()[1]


@pytest.fixture(scope="module")
def build():
    folder = Path(binary_path()).parent
    if not (folder / "tensord.1.gz").exists():
        pytest.skip("$TENSORD_BINARY is not part of a whole build")
    return folder


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", folder)
    return folder


def test_install_gives_the_program_its_unit_and_its_man_page(prefix, version):
    assert files_under(prefix) == FILES
    assert run(prefix / "bin/tensord", "--version") == f"tensord {version}\n"


def test_the_man_page_has_an_entry_for_every_option(prefix):
    page = gzip.decompress((prefix / "share/man/man1/tensord.1.gz").read_bytes()).decode()
    entries = re.findall(r"^\.TP\n\\fB(--[a-z-]+)", page.replace("\\-", "-"), re.MULTILINE)
    assert entries == re.findall(r"^  (--\S+)", run(binary_path(), "--help"), re.MULTILINE)


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")
def test_the_deb_is_stripped_and_names_its_libraries(build, version, tmp_path):
    run("cpack", "--config", build / "CPackConfig.cmake", cwd=tmp_path)
    (deb,) = tmp_path.glob(f"tensord_{version}_*.deb")
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for library in ("libgnutls", "libjansson", "libmicrohttpd", "libuv"):
        assert library in depends

    run("dpkg-deb", "--extract", deb, tmp_path / "root")
    assert files_under(tmp_path / "root") == {f"usr/{name}" for name in FILES}
    program = tmp_path / "root/usr/bin/tensord"
    assert ".symtab" not in run("readelf", "--sections", program)
    assert run(program, "--version") == f"tensord {version}\n"


def test_the_wheel_is_whole_and_has_the_servers_version(server, version, tmp_path):
    # Building writes beside the source, and an old build there would hide a missing file.
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__", ".*")
    source = shutil.copytree(ROOT / "clients/python", tmp_path / "source", ignore=leftovers)
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", source, cwd=tmp_path)
    site = tmp_path / "site"
    shutil.unpack_archive(tmp_path / f"tensord-{version}-py3-none-any.whl", site, "zip")
    assert files_under(site / "tensord") == files_under(source / "src/tensord")

    program = f"""
import tensord
print(tensord.__file__)
print(tensord.connect("{server.url}").create("w", shape=(2,), dtype="int32")[:].tolist())
"""
    printed = run(sys.executable, "-c", program, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.splitlines() == [str(site / "tensord/__init__.py"), "[0, 0]"]


@pytest.mark.parametrize("folder", ["deploy/kubernetes", "deploy/kubernetes/example"])
def test_the_manifests_use_this_versions_images(version, folder):
    text = (ROOT / folder / "kustomization.yaml").read_text()
    assert re.findall(r"newTag: (\S+)", text) == [version]
