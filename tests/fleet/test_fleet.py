"""attnjit bundle push and pull."""

import base64
import contextlib
import hashlib
import json
import sqlite3
import sys
import urllib.parse
import uuid
from pathlib import Path

import pytest
from fleet_servers import ACCESS_KEY, BUCKET, SECRET_KEY, forward, make_certificate, minio, scripted

sys.path.insert(0, str(Path(__file__).parent.parent / "cache"))
from actor import HIP, NVRTC, OLD_HIP, act, found, obey_permissions, platforms, put

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture
def cli(cli, endpoint):
    """The program, with none of this machine's AWS settings or proxies."""
    for name in list(cli.env):
        if name.startswith("AWS_") or name.lower().endswith("_proxy") or "CA_BUNDLE" in name:
            del cli.env[name]
    cli.env |= {
        "HOME": str(cli.folder),
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "eu-test-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "ATTNJIT_LOG": "debug",
    }
    return cli


@pytest.fixture
def s3():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/a b+c&d=é"


@pytest.fixture(params=["folder", "s3"])
def url(request, cli, s3):
    return s3 if request.param == "s3" else str(cli.folder / "shared")


def pull(cli, url, *args, cache="node", **options):
    return cli.json("bundle", "pull", url, "--cache-dir", cache, *(args or ["--all"]), **options)


def write_aws_file(cli, name, text):
    (cli.folder / ".aws").mkdir(exist_ok=True)
    (cli.folder / ".aws" / name).write_text(text)


def test_a_node_pulls_only_what_fits_it(cli, url):
    put(cli, 5)
    put(cli, 3, runtime=OLD_HIP)
    put(cli, 2, target="sm_90", runtime=NVRTC)
    assert cli.json("bundle", "push", url)["objects"] == 3
    assert pull(cli, url, "--arch", "mi300x")["objects"] == 1
    assert platforms(cli, "node") == {("gfx942", HIP): 5}
    assert found(cli, 5, cache="node") == 5
    assert pull(cli, url, "--arch", "gfx942", "--runtime", "6.1")["imported"] == 3
    assert pull(cli, url) == {"imported": 2, "present": 0, "objects": 1, "skipped": 2, "failed": 0}


def test_a_pull_that_finds_nothing_names_both_versions(cli, url):
    put(cli, 1, runtime=OLD_HIP)
    cli("bundle", "push", url)
    warning = cli("bundle", "pull", url, "--arch", "gfx942").stderr
    assert "6.1.40091" in warning and "6.3.42134" in warning


def test_only_new_entries_travel(cli, url):
    put(cli, 5)
    act(cli, "cache", "set", "gfx942", HIP, "first")
    cli("bundle", "push", url)
    assert cli.json("bundle", "push", url)["objects"] == 0
    pull(cli, url)
    put(cli, 2, first=5, cache="node")
    act(cli, "node", "set", "gfx942", HIP, "second")
    assert cli.json("bundle", "push", url, "--cache-dir", "node")["pushed"] == 3
    assert pull(cli, url, cache="cache")["objects"] == 1
    assert act(cli, "cache", "get", "gfx942", HIP) == ["second"]
    assert cli.json("bundle", "push", url + "-new")["pushed"] == 8


def test_a_pull_restores_what_was_pruned(cli, url):
    put(cli, 5)
    cli("bundle", "push", url)
    cli("cache", "prune", "--name", "n3")
    assert pull(cli, url, cache="cache")["imported"] == 1


def test_many_nodes_push_at_once(cli, url):
    for node in range(8):
        put(cli, 4, first=node // 2 * 3, cache=f"n{node}")
    pushes = [cli.start("bundle", "push", url, "--cache-dir", f"n{node}") for node in range(8)]
    assert [(push.communicate()[1], push.returncode) for push in pushes] == [("", 0)] * 8
    assert pull(cli, url)["objects"] == 4
    assert found(cli, 13, cache="node") == 13


def test_a_pushed_folder_works_in_place(cli):
    put(cli, 2)
    cli("bundle", "push", "shared")
    assert act(cli, "new", "find", "gfx942", HIP, 0, 2, ATTNJIT_BUNDLES="shared") == ["bundle"] * 2


def test_a_damaged_or_misnamed_object_does_not_stop_the_others(cli):
    push_one_by_one(cli, "shared", 3)
    cut, misnamed, good = sorted(cli.folder.glob("shared/*/*/*.bundle"))
    cut.write_bytes(cut.read_bytes()[:-100])
    misnamed.write_bytes(good.read_bytes())
    report = pull(cli, "shared", status=1)
    assert (report["imported"], report["failed"]) == (1, 2)


def push_one_by_one(cli, url, count):
    for number in range(count):
        put(cli, 1, first=number)
        cli("bundle", "push", url)


def test_unreadable_objects_and_folders_do_not_stop_the_others(cli):
    push_one_by_one(cli, "shared", 6)
    put(cli, 1, target="gfx90a")
    cli("bundle", "push", "shared")
    for path in [*sorted(cli.folder.glob("shared/gfx942/*/*"))[:4], cli.folder / "shared/gfx90a"]:
        path.chmod(0)
    report = pull(cli, "shared", status=1, preexec_fn=obey_permissions)
    assert (report["imported"], report["failed"]) == (2, 5)


def test_a_remote_that_cannot_be_read_does_not_pass_for_empty(cli):
    push_one_by_one(cli, "shared", 1)
    (cli.folder / "shared/notes").touch(mode=0)
    assert pull(cli, "shared", preexec_fn=obey_permissions)["imported"] == 1
    (cli.folder / "shared").chmod(0)
    for choice in (["--all"], ["--arch", "gfx942"]):
        result = cli("bundle", "pull", "shared", *choice, status=1, preexec_fn=obey_permissions)
        assert "Permission denied" in result.stderr


@pytest.mark.parametrize(
    ("status", "code", "faulty", "imported", "failed"),
    [(404, "NoSuchKey", 4, 1, 0), (403, "AccessDenied", 4, 1, 4), (500, "InternalError", 2, 3, 2)],
)
def test_objects_that_are_gone_or_refused_do_not_stop_the_others(
    cli, s3, endpoint, status, code, faulty, imported, failed
):
    push_one_by_one(cli, s3, 5)
    downloads = []

    def answer(request):
        if request.path.endswith(".bundle"):
            downloads.append(request.path)
            if len(downloads) <= faulty:
                return status, f"<Error><Code>{code}</Code></Error>".encode(), {}
        return forward(request, endpoint)

    with scripted(answer) as proxy:
        env = {"AWS_ENDPOINT_URL": proxy, "AWS_MAX_ATTEMPTS": 1}
        report = pull(cli, s3, env=env, status=min(failed, 1))
    assert (report["imported"], report["failed"]) == (imported, failed)


def test_a_pull_gives_up_on_a_server_that_keeps_failing(cli, s3, endpoint):
    push_one_by_one(cli, s3, 5)

    def answer(request):
        return (503, b"", {}) if request.path.endswith(".bundle") else forward(request, endpoint)

    with scripted(answer) as proxy:
        env = {"AWS_ENDPOINT_URL": proxy, "AWS_MAX_ATTEMPTS": 1}
        result = cli("bundle", "pull", s3, "--all", "--cache-dir", "node", env=env, status=1)
    assert result.stderr.count("status 503") == 3


def test_a_push_goes_on_when_its_memo_cannot_be_written(cli):
    for target in ["gfx90a", "gfx942", "gfx1100"]:
        put(cli, 1, target=target)
    with contextlib.closing(sqlite3.connect(cli.cache_dir / "store.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert cli("bundle", "push", "shared").stderr.count("kept it locked") == 1
    assert pull(cli, "shared")["imported"] == 3


def test_a_push_goes_on_past_a_folder_that_it_may_not_write(cli):
    put(cli, 1, target="gfx90a")
    put(cli, 2)
    (cli.folder / "shared/gfx90a").mkdir(mode=0o500, parents=True)
    report = cli.json("bundle", "push", "shared", status=1, preexec_fn=obey_permissions)
    assert (report["pushed"], report["failed"]) == (2, 1)


def test_a_pull_takes_what_fits_from_a_folder_of_ordinary_bundles(cli):
    put(cli, 3)
    put(cli, 2, runtime=OLD_HIP)
    put(cli, 1, target="gfx90a")
    (cli.folder / "shared/older").mkdir(parents=True)
    cli("bundle", "export", "shared/kernels", "--runtime", "6.3")
    cli("bundle", "export", "shared/older/a.bundle", "--runtime", "6.1")
    assert "it holds gfx90a under" in cli("bundle", "pull", "shared", "--arch", "gfx1100").stderr
    pull(cli, "shared", "--arch", "gfx942")
    assert platforms(cli, "node") == {("gfx942", HIP): 3}
    assert pull(cli, "shared")["imported"] == 3


@pytest.mark.parametrize("choice", [["--all"], ["--arch", "gfx942"]])
def test_a_pull_takes_ordinary_bundles_at_the_top_of_a_prefix(cli, s3, choice):
    put(cli, 2)
    cli("bundle", "push", s3)  # whose objects lie at the top of this longer prefix
    assert pull(cli, f"{s3}/gfx942/hip-6.3.42134", *choice)["imported"] == 2


def test_an_upload_carries_the_checksum_that_object_lock_wants(cli, s3, endpoint):
    def answer(request):
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.command == "PUT" and request.headers["Content-MD5"] != md5:
            return 400, b"<Error><Code>InvalidRequest</Code></Error>", {}
        return forward(request, endpoint)

    put(cli, 1)
    with scripted(answer) as proxy:
        assert cli.json("bundle", "push", s3, env={"AWS_ENDPOINT_URL": proxy})["pushed"] == 1


@pytest.mark.parametrize("command", ["push", "pull"])
def test_s3_express_is_refused_by_name(cli, command):
    assert "S3 Express" in cli("bundle", command, "s3://a--usw2-az1--x-s3/b", status=2).stderr


def test_a_listing_is_read_to_its_last_page(cli, s3, endpoint):
    push_one_by_one(cli, s3, 3)
    listings = []

    def one_object_a_page(request):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(request.path).query)
        if "list-type" not in query:
            return forward(request, endpoint)
        if not listings:
            listings.append(forward(request, endpoint)[1].decode())
        page = int(query.get("continuation-token", ["+/&=0"])[0].removeprefix("+/&="))
        item = listings[0].split("<Contents>")[1 + page].split("</Contents>")[0]
        text = f"<ListBucketResult><IsTruncated>{json.dumps(page < 2)}</IsTruncated>{item}"
        text += f"<NextContinuationToken>+/&amp;={page + 1}</NextContinuationToken>"
        return 200, (text + "</ListBucketResult>").encode(), {}

    with scripted(one_object_a_page) as proxy:
        assert pull(cli, s3, env={"AWS_ENDPOINT_URL": proxy})["imported"] == 3


def test_every_kind_of_request_is_tried_again(cli, s3, endpoint):
    attempts = []

    def fail_every_other(request):
        attempts.append(request.command)
        if len(attempts) % 2 == 0:
            return forward(request, endpoint)
        if request.command == "GET" and request.path.endswith(".bundle"):
            body = forward(request, endpoint)[1]
            return 200, body[:1000], {"Content-Length": len(body)}
        return 503, b"<Error><Code>SlowDown</Code></Error>", {}

    put(cli, 3)
    with scripted(fail_every_other) as proxy:
        cli("bundle", "push", s3, env={"AWS_ENDPOINT_URL_S3": proxy})
        assert pull(cli, s3, env={"AWS_ENDPOINT_URL_S3": proxy})["imported"] == 3
    assert attempts == ["GET"] * 2 + ["PUT"] * 2 + ["GET"] * 4


@pytest.mark.parametrize(
    ("status", "body", "requests", "cause"),
    [
        (503, "<Code>SlowDown</Code>", 2, "503 (SlowDown)"),
        (403, f"<Code>AccessDenied</Code><Message>{ACCESS_KEY} my-token</Message>", 1, "403"),
        (200, "<html>Sign in</html>", 1, "not an S3 listing"),
        (200, "<ListBucketResult><Contents><Key>cut", 1, "not an S3 listing"),
        (200, "<ListBucketResult><IsTruncated>true</IsTruncated>", 1, "does not end"),
    ],
)
def test_a_failing_server_gives_its_cause_and_no_secret(cli, s3, status, body, requests, cause):
    tokens = []

    def answer(request):
        tokens.append(request.headers["x-amz-security-token"])
        return status, body.encode(), {}

    with scripted(answer) as server:
        env = {"AWS_ENDPOINT_URL": server, "AWS_MAX_ATTEMPTS": 2, "AWS_SESSION_TOKEN": "my-token"}
        error = cli("bundle", "pull", s3, "--all", env=env, status=1).stderr
    assert tokens == ["my-token"] * requests
    assert cause in error
    assert not any(secret in error for secret in [ACCESS_KEY, SECRET_KEY, "my-token"])


def test_refusals_say_what_to_do(cli, s3):
    def error(url, **env):
        return cli("bundle", "pull", url, "--all", env=env, status=1).stderr

    assert "SignatureDoesNotMatch" in error(s3, AWS_SECRET_ACCESS_KEY="wrong")
    assert "no AWS credentials were found" in error(s3, **NO_KEYS)
    assert "create the bucket" in error("s3://absent")


def test_a_bucket_in_another_region_is_followed(cli, s3):
    put(cli, 1)
    assert cli.json("bundle", "push", s3, env={"AWS_REGION": "us-east-2"})["pushed"] == 1


def test_a_profile_is_read_from_the_standard_files(cli, s3, endpoint):
    put(cli, 1)
    keys = f"aws_access_key_id={ACCESS_KEY}\r\nAWS_SECRET_ACCESS_KEY = {SECRET_KEY}\r\n"
    write_aws_file(cli, "credentials", f"\ufeff[default]\r\naws_access_key_id=x\r\n[lab]\r\n{keys}")
    config = "# a note\n[profile  lab]\nregion = eu-test-1\nendpoint_url = {}\nservices = mine\n"
    config += f"[services mine]\ns3 =\n  endpoint_url = {endpoint}\n"
    with scripted(lambda request: (400, b"", {})) as wrong:
        write_aws_file(cli, "config", config.format(wrong))
        env = {**NO_KEYS, "AWS_PROFILE": "lab", "AWS_REGION": None, "AWS_ENDPOINT_URL": None}
        # Should the files be misread, this keeps a request for the default endpoint on loopback.
        env["https_proxy"] = wrong
        assert cli.json("bundle", "push", s3, env=env)["pushed"] == 1
    error = cli("bundle", "push", s3, env={"AWS_PROFILE": "absent"}, status=2).stderr
    assert "profile 'absent'" in error


def test_credential_process_is_run_and_never_quoted(cli, s3):
    put(cli, 1)
    write_aws_file(cli, "config", "[default]\ncredential_process = cat 'my keys'\n")
    assert "failed" in cli("bundle", "push", s3, env=NO_KEYS, status=1).stderr
    keys = json.dumps({"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY})
    (cli.folder / "my keys").write_text(keys[:-2])
    error = cli("bundle", "push", s3, env=NO_KEYS, status=1).stderr
    assert "did not print a JSON object" in error and SECRET_KEY not in error
    (cli.folder / "my keys").write_text(keys)
    assert cli.json("bundle", "push", s3, env=NO_KEYS)["pushed"] == 1


def test_https_is_checked_followed_and_filtered(cli):
    put(cli, 3)
    put(cli, 2, target="gfx90a")
    bundle = cli("bundle", "export", "-", text=False).stdout
    certificate = make_certificate(cli.folder)

    def answer(request):
        return {
            "/latest": (302, b"moved", {"Location": "/v1"}),
            "/plain": (302, b"", {"Location": f"http://{request.headers['Host']}/v1"}),
            "/v1": (200, bundle, {}),
            "/page": (200, b"<html>Sign in</html>", {}),
        }.get(request.path.split("?")[0], (404, b"", {}))

    with scripted(answer, certificate) as server:
        assert "certificate" in cli("bundle", "pull", f"{server}/v1", "--all", status=1).stderr
        cli.env["CURL_CA_BUNDLE"] = str(certificate[0])
        assert pull(cli, f"{server}/latest", "--arch", "gfx90a")["imported"] == 2
        for path, cause in [("plain", "not https"), ("absent", "404"), ("page", "not a bundle")]:
            result = cli("bundle", "pull", f"{server}/{path}?signature=hush", "--all", status=None)
            assert result.returncode > 0 and cause in result.stderr and "hush" not in result.stderr
        cli("bundle", "push", f"{server}/v1", status=2)
