"""The DaemonSet's pod under runc, beside services that other users run in other containers."""

import pytest

from conditions import THOROUGH, needs
from containers import Node, containerd_profile, podman_profile

PROFILES = {"containerd": containerd_profile, "podman": podman_profile}
# Many samples in a short time, which the agent must not thin out to spare the CPU.
BRISK = "-F", 999, "--max-cpu", 100


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    needs("writable cgroups")
    node = Node(tmp_path_factory.mktemp("node"))
    node.add_pod("unprivileged", containerd_profile, *BRISK, without=["SYS_ADMIN", "CHOWN"])
    node.add_pod("no-signals", containerd_profile, *BRISK, without=["KILL"])
    for name, profile in PROFILES.items():
        node.add_pod(name, profile, *BRISK)
    node.add_pod("reconfigured", containerd_profile, *BRISK)
    node.add_pod("refused", podman_profile, without=["SYS_ADMIN"])
    ticks = 300 if THOROUGH else 20
    # The JVM keeps its socket open once it has been asked, so those that cannot ask go first.
    node.run(f"""
        run_pod no-signals 2
        run_pod unprivileged {ticks}
        run_pod podman {ticks}
        run_pod containerd {ticks}
        run_pod reconfigured 4 change_config_map reconfigured 'exclude = shop/*java'
        run_container refused || true""")
    return node


@pytest.mark.parametrize("name", PROFILES)
def test_it_names_java_dotnet_and_python_under_a_default_seccomp_profile(node, name):
    node.assert_named(name)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_the_kubelet_can_probe_it_in_either_family(node, family):
    assert node.read(f"containerd.{family}").startswith("HTTP/1.1 200 OK")


def test_it_follows_its_config_map_without_a_restart(node):
    assert node.sampled_services("reconfigured") == {"dotnet", "python"}
    assert node.read("reconfigured.log").count("took new settings") == 1


def test_containerd_needs_no_cap_sys_admin(node):
    node.assert_named("unprivileged", ["java", "dotnet", "python"])


def test_podman_without_cap_sys_admin_gets_advice_that_is_not_already_followed(node):
    assert "seccomp" in node.read("refused.log") and "CAP_SYS_ADMIN" in node.read("refused.log")
    assert "PERFMON" not in node.read("refused.log")


def test_a_jvm_that_cannot_be_asked_is_unharmed_and_the_capability_is_named(node):
    assert "CAP_CHOWN" in node.read("unprivileged.log")
    assert "CAP_KILL" in node.read("no-signals.log")
    assert node.read("unknown-java.log") == "ready\n"


def test_it_says_that_it_is_not_in_the_hosts_pid_namespace(node):
    assert node.read("containerd.log").count("hostPID: true") == 1
