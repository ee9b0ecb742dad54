"""The daemon's HTTP API: who may use it, what it describes, and its bounds."""

import json
import socket

import jsonschema

from testbed import checks, clusters
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings


def test_a_change_needs_the_token_and_so_does_a_read_from_afar(bed):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings())

    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}):
        for verb in ("roll", "pause", "resume", "abort"):
            assert daemon.ask("POST", f"{OWN}/{verb}", headers=headers)[0] == 401
    assert daemon.ask("GET", OWN, headers={})[0] == 200
    for headers in ({"X-Forwarded-For": "192.0.2.1"}, {"Host": "rebound.example"}):
        assert daemon.ask("GET", OWN, headers=headers)[0] == 401
    assert "NODEROLL_TOKEN" in bed.noderoll("pause", "--server", daemon.url, code=1).stderr
    checks.assert_untouched(bed)

    daemon.run.kill()
    daemon = Daemon(bed, daemon_settings(requireToken=True))
    for path in daemon.get("/v1/openapi.json")["paths"]:
        assert daemon.ask("GET", path.replace("{name}", "any"), headers={})[0] == 401, path
    for path in ("/", "/healthz", "/readyz", "/metrics"):
        assert daemon.ask("GET", path, headers={})[0] == 200


def test_no_request_supplies_a_command_or_another_cluster(bed):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings())
    command = f"touch {bed.folder / 'ran'}"
    keys = ("beforeDrain", "afterDrain", "afterTerminate", "validationCommand", "kubeconfig")

    for body in [*({key: command} for key in keys), {"groups": {"nodes": {keys[0]: command}}}]:
        for verb in ("roll", "resume", "abort"):
            status, text = daemon.ask("POST", f"{OWN}/{verb}", json.dumps(body))
            assert status == 400
            assert "groups" in body or "only the daemon's own settings" in text, text
    bed.roll("--before-drain", command).expect(2)

    assert daemon.ask("POST", f"{OWN}/roll", "{")[0] == 400
    assert daemon.ask("POST", f"{OWN}/roll", " " * 70_000)[0] == 413
    assert daemon.ask("POST", "/v1/clusters/other/roll")[0] == 404
    assert not (bed.folder / "ran").exists()
    checks.assert_untouched(bed)


def test_the_stream_has_every_event_and_the_replies_fit_their_description(bed):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings())
    description = daemon.get("/v1/openapi.json")
    stream = daemon.connect()
    stream.request("GET", "/v1/events")
    lines = stream.getresponse()

    def check(method, route, body=""):
        status, text = daemon.ask(method.upper(), route.replace("/v1/clusters/{name}", OWN), body)
        replies = description["paths"][route][method]["responses"]
        schema = replies.get(str(status), replies["default"])["content"]["application/json"]
        jsonschema.validate(json.loads(text), {**description, **schema["schema"]})
        return status

    assert check("get", "/v1/clusters/{name}/status") == 404
    assert check("post", "/v1/clusters/{name}/roll", '{"maxSurge": "50%"}') == 200
    streamed = []
    while not streamed or streamed[-1]["event"] != "completed":
        line = lines.readline()
        assert line, "the stream ended"
        if line.startswith(b"data:"):
            streamed.append(json.loads(line[5:]))
            for route in ("/v1/clusters", "/v1/clusters/{name}"):
                assert check("get", route) == 200

    assert check("get", "/v1/clusters/{name}/status") == 200
    assert [(e["at"], e["event"]) for e in streamed] == [
        (e["at"], e["event"]) for e in bed.history()
    ]
    assert streamed[0]["strategy"]["rules"]["max_surge"] == {"percent": 50}


def test_silent_connections_and_surplus_streams_are_turned_away(bed):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings())
    streams = [daemon.connect() for _ in range(65)]
    for stream in streams:
        stream.request("GET", "/v1/events")
        status = stream.getresponse().status
    assert status == 503

    silent = [socket.create_connection(("127.0.0.1", daemon.port), 60) for _ in range(250)]
    silent[0].sendall(b"GET /healthz HTTP/1.1\r\n")

    assert daemon.ask("GET", "/healthz")[0] == 200
    assert b"200 OK" not in silent[0].makefile("rb").read()
    for connection in (*silent, *streams):
        connection.close()
