"""Publishing to S3, against a moto server on loopback."""

import io
import json
import os
import socket
import zipfile
from threading import Thread
from uuid import uuid4

import boto3
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from synthwright.core.errors import DataError, StudyError
from synthwright.release.checksums import verify_package, write_checksums
from synthwright.release.publishing import publish_package
from synthwright.schemas.release import Destination

ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class RecordingApplication:
    """Moto's application. It records each method, and refuses those in `denied_methods`."""

    def __init__(self):
        self.methods, self.denied_methods = [], set()
        self._application = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ, start_response):
        self.methods.append(environ["REQUEST_METHOD"])
        if environ["REQUEST_METHOD"] not in self.denied_methods:
            return self._application(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response("403 Forbidden", [("Content-Length", str(len(ACCESS_DENIED)))])
        return [b"" if environ["REQUEST_METHOD"] == "HEAD" else ACCESS_DENIED]


@pytest.fixture(scope="module")
def server():
    http_server = make_server("127.0.0.1", 0, RecordingApplication(), threaded=True)
    Thread(target=http_server.serve_forever, daemon=True).start()
    yield http_server
    http_server.shutdown()


@pytest.fixture
def client(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "absent"),
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    server.app.denied_methods.clear()
    return boto3.Session().client("s3")


@pytest.fixture
def bucket(client):
    client.create_bucket(Bucket=(name := uuid4().hex))
    return name


@pytest.fixture
def publish(tmp_path):
    def publish_rows(url, rows="age\n31\n"):
        package = tmp_path / uuid4().hex
        package.mkdir()
        (package / "datapackage.json").write_text(json.dumps({"name": "people", "version": "1"}))
        (package / "synthetic_1.csv").write_text(rows)
        write_checksums(package)
        return publish_package(package, verify_package(package), Destination(url=url))

    return publish_rows


def list_keys(client, bucket):
    return [item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", [])]


def read_rows(client, bucket):
    body = client.get_object(Bucket=bucket, Key="people-1.zip")["Body"].read()
    return zipfile.ZipFile(io.BytesIO(body)).read("synthetic_1.csv").decode()


@pytest.mark.parametrize("prefix", ["", "open/data/", "wave[1]/", "a*b?/"])
def test_publish_package_delete_denied_writes_final_key_once(
    server, client, bucket, publish, prefix
):
    server.app.methods.clear()
    server.app.denied_methods.add("DELETE")
    assert publish(f"s3://{bucket}/{prefix}") == f"s3://{bucket}/{prefix}people-1.zip"
    assert [method for method in server.app.methods if method not in ("HEAD", "GET")] == ["PUT"]
    assert list_keys(client, bucket) == [f"{prefix}people-1.zip"]


def test_publish_package_missing_bucket_is_not_created(client, publish):
    with pytest.raises(DataError, match=r"bucket does not exist.*nothing was released"):
        publish("s3://mistyped/open")
    assert "mistyped" not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]


def test_publish_package_existing_key_is_kept(server, client, bucket, publish):
    assert publish(f"s3://{bucket}") == publish(f"s3://{bucket}")
    with pytest.raises(StudyError, match="never replaced"):
        publish(f"s3://{bucket}", "age\n32\n")
    assert read_rows(client, bucket) == "age\n31\n"


def test_publish_package_write_only_account_cannot_overwrite(server, client, bucket, publish):
    server.app.denied_methods.update({"HEAD", "GET"})
    publish(f"s3://{bucket}")
    with pytest.raises(DataError, match="a file of that name exists"):
        publish(f"s3://{bucket}", "age\n32\n")
    server.app.denied_methods.clear()
    assert read_rows(client, bucket) == "age\n31\n"


def test_publish_package_write_denied_names_cause(server, client, bucket, publish):
    server.app.denied_methods.add("PUT")
    with pytest.raises(DataError, match=r"Access Denied.*nothing was released"):
        publish(f"s3://{bucket}")
    assert not list_keys(client, bucket)


def test_publish_package_lost_response_succeeds(client, bucket, publish, monkeypatch):
    put_file = s3fs.S3FileSystem._put_file

    async def put_and_time_out(*arguments, **options):
        await put_file(*arguments, **options)
        raise TimeoutError

    monkeypatch.setattr(s3fs.S3FileSystem, "_put_file", put_and_time_out)
    assert publish(f"s3://{bucket}") == f"s3://{bucket}/people-1.zip"


def test_publish_package_unreachable_endpoint_names_cause(client, publish, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # Bound and not listening, so connections are refused.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(DataError, match=r"Could not connect.*nothing was released"):
            publish("s3://bucket/open")
