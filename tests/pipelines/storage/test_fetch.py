import io
import os
import tarfile
import zipfile

import pytest
from botocore.retries.standard import ExponentialBackoff

from loopback_server import compute_digest, serve_files
from veilmatch.data.settings import Source
from veilmatch.errors import DataError
from veilmatch_pipelines.storage import archives, s3_source
from veilmatch_pipelines.storage.fetch import fetch_file, fetch_source
from veilmatch_pipelines.storage.s3_client import PROBE_ATTEMPTS, S3Client

FILES = {"a/1.jpg": b"one" * 400, "김 é/2.jpg": b"two" * 400}


def create_archive(kind, files=FILES):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{kind}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def read_files(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.fixture
def server(monkeypatch):
    """A loopback server, which also acts as the package index, S3 and the metadata service."""
    with serve_files(monkeypatch) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "PIP_INDEX_URL": f"{server.url}/simple/",
            "AWS_ENDPOINT_URL": server.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test-id",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
        monkeypatch.setattr(s3_source, "_reachable_buckets", set())
        yield server
        S3Client.clear_instance_cache()


@pytest.fixture
def fetch(tmp_path):
    """Fetches a location, or an archive given as its bytes."""

    def fetch(source, **settings):
        if isinstance(source, bytes):
            (tmp_path / "archive").write_bytes(source)
            source = tmp_path / "archive"
        source = Source(source=source and str(source), **settings)
        return fetch_source(source, tmp_path / "raw", tmp_path / "cache")

    return fetch


def test_local_directory_is_read_in_place_and_unmodified(tmp_path, fetch, monkeypatch):
    root = tmp_path / "set"
    (root / "s1").mkdir(parents=True)
    (root / "s1/1.pgm").write_bytes(b"P5\r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert fetch("~/set", layout="orl").root == root
    assert (read_files(root), read_files(tmp_path / "raw")) == ({"s1/1.pgm": b"P5\r\n"}, {})


def test_missing_dataset_error_names_the_expected_source(fetch, tmp_path):
    with pytest.raises(DataError, match=r"Set data\.source to CASIA-Iris-Lamp .*idealtest"):
        fetch(None, layout="casia-lamp")
    with pytest.raises(DataError, match=r"no such file or directory\. Supply a "):
        fetch(tmp_path / "absent")


@pytest.mark.parametrize("kind", ["zip", "", "gz", "bz2", "xz", "zst"])
def test_archive_extraction_is_atomic(fetch, tmp_path, kind):
    archive = create_archive(kind)
    for length in (
        (0, 2048, 2100, 3000) if kind == "" else (30, len(archive) // 2, len(archive) - 3)
    ):
        with pytest.raises(DataError, match="Download it again"):
            fetch(archive[:length])
        assert read_files(tmp_path / "raw") == {}
    fetch(create_archive(kind, {"old/1.jpg": b"old"}))
    assert read_files(fetch(archive).root) == FILES


def test_gzip_checksum_and_configured_checksum_are_verified(fetch):
    archive = create_archive("gz")
    with pytest.raises(DataError, match="corrupt"):
        fetch(archive[:-8] + bytes(4) + archive[-4:])
    with pytest.raises(DataError, match=f"its SHA-256 is {compute_digest(archive)}"):
        fetch(archive, sha256=compute_digest(b"other"))


@pytest.mark.parametrize("kind", ["zip", "gz"])
def test_path_traversal_in_archive_is_rejected(fetch, tmp_path, kind):
    traversals = [{"../../out": b"x"}, {f"{tmp_path}/out": b"x"}, {"a\\..\\..\\out": b"x"}]
    if kind == "gz":
        traversals.append({"link": "../..", "link/out": b"x"})
    for files in traversals:
        with pytest.raises(DataError, match="rejected"):
            fetch(create_archive(kind, files))
        assert list(read_files(tmp_path)) == ["archive"]


@pytest.mark.parametrize("kind", ["zip", "gz"])
def test_decompression_bomb_is_rejected(fetch, monkeypatch, kind):
    monkeypatch.setattr(archives, "MIN_SIZE_LIMIT_BYTES", 1 << 20)
    with pytest.raises(DataError, match="expands to over 1 MiB"):
        fetch(create_archive(kind, {"zeros": bytes(2 << 20)}))


def test_pairs_file_is_found_next_to_archive(fetch, tmp_path):
    (tmp_path / "pairs.txt").touch()
    assert fetch(create_archive("gz"), layout="lfw").pairs == tmp_path / "pairs.txt"


def test_cached_download_is_reused_unless_corrupt(server, fetch, tmp_path):
    server.files = {"/set": create_archive("gz"), "/pairs": b"a 1 2"}
    server.headers = {"Content-Encoding": "gzip"}  # as Apache labels a .tgz
    settings = {"pairs": f"{server.url}/pairs", "pairs_sha256": compute_digest(b"a 1 2")}
    settings["sha256"] = compute_digest(server.files["/set"]).upper()
    for request_count in (2, 2, 3):
        if request_count == 3:
            next((tmp_path / "cache").glob("*/set")).write_bytes(b"corrupt")
        fetched = fetch(f"{server.url}/set", **settings)
        assert (read_files(fetched.root), fetched.pairs.read_bytes()) == (FILES, b"a 1 2")
        assert len(server.requests) == request_count


def test_truncated_download_is_retried_and_never_cached(server, tmp_path):
    server.files, server.truncation_count = {"/w.pt": b"weights"}, 4
    with pytest.raises(DataError, match="truncated"):
        fetch_file(f"{server.url}/w.pt", compute_digest(b"weights"), tmp_path)
    assert read_files(tmp_path) == {}
    file = fetch_file(f"{server.url}/w.pt", compute_digest(b"weights"), tmp_path)
    assert (file.name, file.read_bytes()) == ("w.pt", b"weights")


@pytest.mark.parametrize(
    ("path", "sha256", "cause"),
    [
        ("w", compute_digest(b""), "was expected"),
        ("x", compute_digest(b""), "404"),
        ("w", None, "must be verified"),
    ],
)
def test_download_errors_store_nothing_and_omit_credentials(server, tmp_path, path, sha256, cause):
    server.files = {"/w": b"weights"}
    url = f"{server.url}/{path}?token=secret".replace("//", "//me:secret@")
    with pytest.raises(DataError, match=cause) as error:
        fetch_file(url, sha256, tmp_path)
    assert "secret" not in str(error.value)
    assert read_files(tmp_path) == {}


def test_wheel_is_resolved_through_index_and_repaired(server, fetch):
    clean = b"P5\n3 1\n255\n\r\n\x07"
    wheel = create_archive(
        "zip", {"d/s1/1.pgm": b"P5\r\n2 1\r\n255\r\n\r\n\x07", "d/s1/2.pgm": clean}
    )
    links = ["my_set-1.0.tar.gz", "my_set-1.0.1-py3-none-any.whl", "my_set-1.0-py3-none-any.whl"]
    page = "".join(f'<a href="../../files/{link}">{link}</a>' for link in links)
    server.files = {"/simple/my-set/": page.encode(), f"/files/{links[2]}": wheel}
    for _ in range(2):
        root = fetch("pypi:My_Set==1.0", sha256=compute_digest(wheel), layout="orl").root
        assert read_files(root) == {"d/s1/1.pgm": b"P5\n2 1\n255\n\n\x07", "d/s1/2.pgm": clean}
    assert len(server.requests) == 2
    with pytest.raises(DataError, match="no wheel of my-set 2"):
        fetch("pypi:my-set==2", sha256=compute_digest(b""))


def test_s3_object_is_downloaded_again_only_if_changed(server, fetch):
    for files, archive in [(FILES, create_archive("zip"))] * 2 + [
        ({"x": b"1"}, create_archive("zip", {"x": b"1"}))
    ]:
        server.files = {"/bucket/set.zip": archive}
        assert read_files(fetch("s3://bucket/set.zip").root) == files
    assert [method for method, *_ in server.requests].count("GET") == 2
    assert all("test-id" in signature for *_, signature in server.requests)


@pytest.mark.parametrize("url", ["s3://bucket/set", "s3://bucket/set/"])
def test_s3_prefix_is_downloaded(server, fetch, url):
    server.files = {f"/bucket/set/{name}": content for name, content in FILES.items()}
    server.files |= {"/bucket/set/a/": b"", "/bucket/set-2/x.jpg": b"x"}
    assert read_files(fetch(url).root) == FILES


def test_s3_errors_store_nothing_and_omit_credentials(server, fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(S3Client, "retries", 2)
    server.files, server.truncation_count = (
        {"/bucket/a/../../out": b"x", "/bucket/b/1.jpg": b"image"},
        99,
    )
    for prefix, cause in {"a": "outside", "b": "transfer failed", "c": "nothing is stored"}.items():
        with pytest.raises(DataError, match=cause):
            fetch(f"s3://bucket/{prefix}/")
    assert read_files(tmp_path) == {}
    server.status = 403
    for url in ("s3://bucket/b/1.jpg", "s3://test-id:test-secret@bucket/b"):
        with pytest.raises(DataError, match="AWS") as error:
            fetch(url)
        assert "test-" not in str(error.value)


@pytest.mark.parametrize(
    ("supports_ranges", "part_bytes"), [(True, 2**20), (False, 2**20), (True, 500)]
)
def test_truncated_s3_transfer_resumes(server, tmp_path, monkeypatch, supports_ranges, part_bytes):
    monkeypatch.setattr(s3_source, "PART_BYTES", part_bytes)
    content = bytes(range(256)) * 800 if part_bytes > 500 else bytes(range(256)) * 8
    server.files, server.truncation_count = {"/bucket/set": content}, 3
    server.supports_ranges = supports_ranges
    assert fetch_file("s3://bucket/set", None, tmp_path).read_bytes() == content


def test_s3_outage_is_retried_at_length_only_after_a_response(server, fetch):
    server.files = {f"/bucket/set/{name}": content for name, content in FILES.items()}
    server.failing_requests = {*range(1, PROBE_ATTEMPTS + 1), *range(PROBE_ATTEMPTS + 2, 16)}
    with pytest.raises(DataError, match="503"):
        fetch("s3://bucket/set/")
    assert len(server.requests) == PROBE_ATTEMPTS
    assert read_files(fetch("s3://bucket/set/").root) == FILES


@pytest.mark.parametrize("status", [202, 204])
def test_empty_success_response_is_not_a_download(server, tmp_path, status):
    server.files, server.status = {"/w": b""}, status
    with pytest.raises(DataError, match=f"the server returned {status}"):
        fetch_file(f"{server.url}/w", compute_digest(b"weights"), tmp_path)
    assert read_files(tmp_path) == {}
    assert len(server.requests) == (3 if status == 202 else 1)


@pytest.mark.parametrize("url", ["s3://bucket/set", "s3://bucket/set/b"])
def test_fingerprint_changes_with_content(server, url):
    def compute_fingerprint(**files):
        server.files = {f"/bucket/set/{name}": content for name, content in files.items()}
        return s3_source.Location(url).compute_fingerprint()

    assert (
        compute_fingerprint(a=b"1", b=b"2")
        == compute_fingerprint(a=b"1", b=b"2")
        != compute_fingerprint(a=b"1", b=b"3")
    )
    with pytest.raises(DataError, match="nothing is stored"):
        compute_fingerprint()


@pytest.mark.parametrize("opted_in", [False, True])
def test_instance_metadata_is_queried_only_after_opt_in(server, tmp_path, monkeypatch, opted_in):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if opted_in:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    server.files = {"/bucket/public": b"x"}
    assert fetch_file("s3://bucket/public", None, tmp_path).read_bytes() == b"x"
    assert any(path.startswith("/latest/") for _, path, _ in server.requests) == opted_in


def test_hard_link_in_tar_is_extracted(fetch, tmp_path):
    root = tmp_path / "set"
    (root / "a").mkdir(parents=True)
    (root / "a/1.jpg").write_bytes(b"image")
    (root / "a/2.jpg").hardlink_to(root / "a/1.jpg")
    with tarfile.open(tmp_path / "set.tgz", "w:gz") as archive:
        archive.add(root / "a", "a")
    assert read_files(fetch(tmp_path / "set.tgz").root) == read_files(root)
