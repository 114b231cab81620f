"""The shipped files under the programs that they are for: Buildah, systemd and Kubernetes."""

import json
import os
import secrets
import shutil
import socket
from pathlib import Path

import pytest

import installed
from agents import without_proxies
from containers import (DEPLOY, Node, containerd_profile, libraries_loaded_on_demand, pod,
                        podman_profile)
from harness import ROOT, background, mixprof_stacks, run, wait_until

pytestmark = pytest.mark.thorough
BASE = "docker.io/library/debian:12-slim"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The root that the Containerfile makes, on a base from this machine's Debian mirror."""
    folder = tmp_path_factory.mktemp("image")
    mirror = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout
    run("mmdebstrap", "--variant=minbase", "bookworm", folder / "base.tar", mirror.split()[0],
        timeout=1800)

    def buildah(*arguments):
        return run("buildah", "--root", folder / "storage", "--runroot", folder / "run",
                   "--storage-driver", "vfs", *arguments, timeout=3600).stdout.strip()

    base = buildah("from", "scratch")
    buildah("add", base, folder / "base.tar")
    buildah("commit", "--rm", base, BASE)
    buildah("build", "--pull-never", "--isolation", "chroot", "--file", DEPLOY / "Containerfile",
            "--tag", "mixprof", ROOT)
    os.rename(buildah("mount", buildah("from", "--pull-never", "mixprof")), folder / "root")
    shutil.rmtree(folder / "storage")
    return folder / "root"


def test_the_image_has_every_library_that_is_loaded_on_demand(image):
    present = run("chroot", image, "ldconfig", "-p").stdout.split()
    assert libraries_loaded_on_demand() <= set(present)
    assert (image / "etc/ssl/certs/ca-certificates.crt").stat().st_size


@pytest.mark.needs("writable cgroups")
def test_the_image_names_the_services_as_a_pod(image, tmp_path):
    node = Node(tmp_path, image=image)
    node.add_pod("agent", podman_profile, "-F", 999, "--max-cpu", 100)
    node.run("run_pod agent 200")
    node.assert_named("agent")


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """Debian's kernel with its own settings, and `make install`. The emulated CPU is slow."""
    node = Node(tmp_path_factory.mktemp("guest"), in_guest=True)
    run("make", "-s", "install", f"DESTDIR={node.folder}/stage", cwd=ROOT)
    node.add_pod("pod", containerd_profile, "--max-cpu", 100)
    node.run("""
        mount -t tmpfs local /usr/local
        cp -r stage/. /
        mkdir -p /etc/default
        ln -s $state/var/log/containers /var/log
        echo 'MIXPROF_FLAGS=--listen 9464 --max-cpu 100' >/etc/default/mixprof-agent
        systemctl enable mixprof-agent

        start_unit unit
        measure $(unit MainPID) /var/lib/mixprof 400
        stop_unit unit

        run_pod pod 400

        edit_unit MemoryMax=200M
        start_unit small
        reload_unit 'exclude = shop/*java' 'took new settings'
        reload_unit 'rate = fast' 'old settings stay'
        measure $(unit MainPID) /var/lib/mixprof 30
        stop_unit small
        rm /etc/mixprof-agent.conf

        edit_unit CapabilityBoundingSet=~CAP_SYS_ADMIN
        start_unit refused
        sysctl -q kernel.perf_event_paranoid=2
        start_unit unprivileged
        measure $(unit MainPID) /var/lib/mixprof 150
        stop_unit unprivileged""")
    return node


@pytest.mark.parametrize("agent", ["unit", "pod", "unprivileged"])
def test_under_systemd_and_in_a_pod_it_names_java_dotnet_and_python(guest, agent):
    guest.assert_named(agent)
    assert "pid namespace" not in guest.read(f"{agent}.log")
    assert any("do_syscall_64" in stack or "el0_svc" in stack
               for stack in mixprof_stacks(guest.folder / f"{agent}.data"))


def test_without_cap_sys_admin_debians_kernel_refuses_and_both_remedies_are_named(guest):
    assert "paranoid is 3; grant CAP_SYS_ADMIN or set it to 2" in guest.read("refused.log")


def test_the_cap_on_memory_stays_below_the_units(guest):
    assert guest.metric("unit", "memory_limit_bytes") == 385 << 20
    assert guest.metric("small", "memory_limit_bytes") == 150 << 20


def test_systemctl_reload_takes_a_good_file_and_refuses_a_bad_one(guest):
    assert "/etc/mixprof-agent.conf:1: rate takes" in guest.read("small.log")
    assert guest.sampled_services("small") == {"dotnet", "python"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def kubectl():
    """Talks to an API server of its own, on loopback."""
    def program(name):
        return installed.program("kubernetes", name)

    store, peers, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    token = secrets.token_hex()
    Path("tokens").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", "accounts.key")

    def call(*arguments, **options):
        return run(program("kubectl"), "--server", f"https://127.0.0.1:{port}", "--token", token,
                   "--certificate-authority", "apiserver.crt", *arguments, env=without_proxies(),
                   **options)

    with background(program("etcd"), "--listen-client-urls", store, "--advertise-client-urls",
                    store, "--listen-peer-urls", f"http://127.0.0.1:{peers}"), background(
            program("kube-apiserver"), "--etcd-servers", store, "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            f"--secure-port={port}", "--cert-dir=.", "--token-auth-file=tokens",
            "--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=https://localhost",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key", env=without_proxies()):
        wait_until(lambda: call("get", "--raw", "/readyz", check=False).stdout == "ok", 240)
        yield call


def test_kubernetes_accepts_the_manifest_and_admits_its_pod_only_in_its_namespace(kubectl):
    strictly = "--validate=strict", "--warnings-as-errors"
    kubectl("apply", *strictly, "-f", DEPLOY / "daemonset.yaml")
    kubectl("apply", *strictly, "--dry-run=server", "-f", DEPLOY / "daemonset.yaml")

    def admit(namespace, spec):
        return kubectl("create", *strictly, "--dry-run=server", "-n", namespace, "-f-", check=False,
                       input=json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": spec,
                                         "metadata": {"name": "agent"}}))

    kubectl("create", "namespace", "ordinary")
    kubectl("label", "namespace", "ordinary", "pod-security.kubernetes.io/enforce=baseline")
    # A cluster's controllers would make these.
    for namespace in "mixprof", "ordinary":
        kubectl("create", "serviceaccount", "default", "-n", namespace)
    admitted = admit("mixprof", pod())
    assert admitted.returncode == 0, admitted.stderr
    assert "violates PodSecurity" in admit("ordinary", pod()).stderr
    assert "unknown field" in admit("mixprof", {**pod(), "hostPid": True}).stderr
