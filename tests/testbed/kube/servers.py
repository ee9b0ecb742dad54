"""etcd, the API server, the controller manager and the scheduler, on loopback."""

import base64
import contextlib
import json
import re
import secrets
import socket
import subprocess
import time
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from testbed.kube import audit
from testbed.kube.client import Client, Json, KubeError
from testbed.waiting import wait_for

CONTROLLERS = "deployment,replicaset,statefulset,daemonset,disruption,nodelifecycle"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _collection(manifest: Json) -> str:
    version = manifest["apiVersion"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = manifest["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    kind = re.sub("y$", "ie", manifest["kind"].lower())
    return f"{root}{scope}/{kind}s"


class ControlPlane:
    def __init__(self, programs: Path, folder: Path) -> None:
        self._programs, self._folder = programs, folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._admin_token = secrets.token_hex(16)
        # The API server writes its own certificate and the authority's into this one file.
        self._authority = folder / "certs/apiserver.crt"
        self.audit_log = folder / "audit.log"
        self.port, etcd_port, peer_port = free_ports(3)
        try:
            self._start_etcd(etcd_port, peer_port)
            self._start_api_server(etcd_port)
            self.client = wait_for("the API server", self._ready_client, timeout=180)
            self._start_controllers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        # Their data is thrown away, so a graceful stop would only be slower.
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()

    def stop_scheduling(self) -> None:
        """Leaves the cores to the API server."""
        for program in ("kube-scheduler", "kube-controller-manager"):
            self._processes[program].kill()

    def helm(self, *arguments: str) -> str:
        env = {"HOME": str(self._folder), "KUBECONFIG": str(self._folder / "kubeconfig")}
        command = [str(self._programs / "helm"), *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def apply(self, manifest: Json) -> None:
        self.client.create(_collection(manifest), manifest)

    def grant(self, roles: Path) -> str:
        """Applies the documented roles, and returns a token of their service account."""
        for manifest in yaml.safe_load_all(roles.read_text()):
            self.apply(manifest)
        return self.token_in("kube-system")

    def grant_apart(self, suffix: str, *roles: Path) -> str:
        """As `grant`, with a suffix to every name, so that the usual account gains nothing."""
        for manifest in (each for path in roles for each in yaml.safe_load_all(path.read_text())):
            role = [manifest["roleRef"]] if "roleRef" in manifest else []
            for named in (manifest["metadata"], *role, *manifest.get("subjects", [])):
                named["name"] += f"-{suffix}"
            # An earlier test on this control plane may have needed the same account.
            self.client.delete(f"{_collection(manifest)}/{manifest['metadata']['name']}")
            self.apply(manifest)
        return self.token_in("kube-system", f"noderoll-{suffix}")

    def token_in(self, namespace: str, account: str = "noderoll") -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        granted = self.client.create(path, {"spec": {"expirationSeconds": 24 * 3600}})
        return str(granted["status"]["token"])

    def write_kubeconfig(self, path: Path, port: int, token: str) -> None:
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority-data": base64.b64encode(self._authority.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(yaml.safe_dump(config))

    def reset(self) -> None:
        """Removes everything a test can have made."""
        client = self.client
        namespaces = ("default", "kube-system")
        client.delete(f"{ADMISSION}/validatingadmissionpolicybindings")
        client.delete(f"{ADMISSION}/validatingadmissionpolicies")
        client.delete("/api/v1/namespaces/default/services?labelSelector=app")
        for namespace in namespaces:
            for kind in ("deployments", "replicasets", "statefulsets", "daemonsets"):
                client.delete(f"/apis/apps/v1/namespaces/{namespace}/{kind}")
            client.delete(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")
        for lease in ("noderoll", "noderoll-leader"):
            client.delete(f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{lease}")
        client.delete("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")
        client.delete("/api/v1/namespaces/default/events")
        client.delete("/api/v1/nodes")
        # A controller that has not yet heard of the deletions may still make a ReplicaSet or a pod.
        replica_sets = [f"/apis/apps/v1/namespaces/{each}/replicasets" for each in namespaces]
        while any(map(client.items, [*replica_sets, "/api/v1/pods"])):
            for namespace, path in zip(namespaces, replica_sets, strict=True):
                client.delete(path)
                client.delete(f"/api/v1/namespaces/{namespace}/pods")
            time.sleep(0.2)

    def _start(self, program: str, *flags: str) -> None:
        with (self._folder / f"{program}.log").open("wb") as log:
            self._processes[program] = subprocess.Popen(
                [self._programs / program, *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Older etcd releases refuse to start on Arm without this.
                env={"ETCD_UNSUPPORTED_ARCH": "arm64", "GOGC": "200"},
            )

    def _start_etcd(self, port: int, peer_port: int) -> None:
        url, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
        self._start(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )

    def _start_api_server(self, etcd_port: int) -> None:
        key, tokens, policy = (self._folder / name for name in ("key", "tokens", "audit-policy"))
        key.write_bytes(
            rsa.generate_private_key(65537, 2048).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        tokens.write_text(f"{self._admin_token},admin,admin,system:masters\n")
        policy.write_text(json.dumps(audit.POLICY))
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--cert-dir={self._authority.parent}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self.audit_log}",
        )

    def _ready_client(self) -> Client | None:
        for program, process in self._processes.items():
            if process.poll() is not None:
                log = (self._folder / f"{program}.log").read_text()
                raise RuntimeError(f"{program} exited with {process.returncode}:\n{log[-2000:]}")
        time.sleep(0.2)
        try:
            client = Client(self.port, self._authority, self._admin_token)
            client.send("GET", "/readyz")
            for namespace in ("default", "kube-node-lease"):
                client.get(f"/api/v1/namespaces/{namespace}")
        except (OSError, KubeError):
            return None
        return client

    def _start_controllers(self) -> None:
        kubeconfig = self._folder / "kubeconfig"
        self.write_kubeconfig(kubeconfig, self.port, self._admin_token)
        common = (f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", *common)
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers={CONTROLLERS}",
            "--kube-api-qps=200",
            # The stand-in kubelet sends no heartbeats for workers.
            "--node-monitor-grace-period=1h",
        )
