"""A node on which runc runs the shipped pod, beside services in containers of their own.

The node is a guest, or else new namespaces on this machine. Either way it holds only what the test
starts, so the shipped --attach reaches nothing else. It runs one shell script, which node.sh helps.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import yaml

import installed
import services
from agents import Cgroup, recordings
from conditions import THOROUGH
from harness import MIXPROF, ROOT, WORKLOADS, assert_share, mixprof_stacks, run, summary
from machines import HOST, vm_run

DEPLOY = ROOT / "packaging" / "deploy"
JDK = installed.versions("jdk")[-1]
# Each one's runtime. The last JVM cannot be read from memory, so it has to be asked.
SERVICES = {"java": "java", "dotnet": "dotnet", "python": "python", "unknown-java": "java"}
WITHOUT_SYMBOLS = "libcoreclr.so+", "libclrjit.so+", "libSystem.Native.so+"
# Where the node keeps its own files, and those of hostPath volumes.
STATE = "/run/node"


def manifest(kind):
    return next(item for item in yaml.safe_load_all((DEPLOY / "daemonset.yaml").read_text())
                if item["kind"] == kind)


def pod():
    return manifest("DaemonSet")["spec"]["template"]["spec"]


def libraries_loaded_on_demand():
    named = re.findall(rb"\0(lib[\w+]+\.so\.\d+)(?=\0)", MIXPROF.read_bytes())
    linked = run("readelf", "-d", MIXPROF).stdout
    return {name for name in map(bytes.decode, named) if name not in linked}


def containerd_profile(capabilities):
    return json.loads(run(installed.containerd_seccomp(), *capabilities).stdout)


def podman_profile(capabilities):
    """The file's rules have conditions, which Podman resolves before the runtime sees them."""
    def applies(rule):
        wanted, unwanted = rule["includes"], rule["excludes"]
        return (HOST in wanted.get("arches", [HOST]) and HOST not in unwanted.get("arches", [])
                and set(wanted.get("caps", [])) <= set(capabilities)
                and not set(unwanted.get("caps", [])) & set(capabilities))

    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    return {**profile, "syscalls": list(filter(applies, profile["syscalls"]))}


def bind(source, destination, access="ro"):
    return {"type": "bind", "source": str(source), "destination": str(destination),
            "options": ["rbind", access]}


def mount(kind, destination, *options):
    return {"type": kind, "source": kind, "destination": destination, "options": options}


class Node:
    def __init__(self, folder, in_guest=False, image=None):
        """`image` is a root file system. Without one, the pod has this machine's /usr."""
        self.folder, self.in_guest, self.image = folder, in_guest, image
        self.cgroup = Cgroup()
        self.setup = []
        shutil.copy(Path(__file__).with_name("node.sh"), folder)
        (folder / "bin").mkdir()
        shutil.copy(MIXPROF, folder / "bin")
        self._add_services()

    def _add_container(self, name, command, mounts, *, user, capabilities=(), image=None,
                       profile=containerd_profile, shares_pids=False, environment=(),
                       is_read_only=True, may_gain_privileges=False, resources=None):
        """What a Kubernetes runtime asks of runc for a container that is not privileged."""
        identity = hashlib.sha256(name.encode()).hexdigest()
        self.setup.append(f"add_container {name} {identity}")
        namespaces = ["mount", "network", "ipc", "uts", "cgroup"] + ["pid"] * (not shares_pids)
        (self.folder / name).mkdir()
        (self.folder / name / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.2",
            "root": {"path": str(image or f"{STATE}/roots/{name}"), "readonly": is_read_only},
            "process": {
                "args": list(map(str, command)), "cwd": "/", "user": {"uid": user, "gid": user},
                "env": ["PATH=/usr/local/bin:/usr/bin", *environment],
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
                "noNewPrivileges": not may_gain_privileges},
            "mounts": [
                mount("proc", "/proc"), mount("tmpfs", "/dev", "mode=755"),
                mount("tmpfs", "/dev/shm", "mode=1777"), mount("sysfs", "/sys", "ro"),
                mount("cgroup", "/sys/fs/cgroup", "ro"),
                *([] if image else [bind("/usr", "/usr")]), *mounts],
            "linux": {
                "namespaces": [{"type": kind} for kind in namespaces],
                "cgroupsPath": f"{self.cgroup.name}/kubepods/burstable/"
                               f"pod{identity[:8]}-0000-4000-8000-{identity[:12]}/{identity}",
                "resources": resources or {},
                "seccomp": profile(capabilities),
                "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"],
                "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"]}}))

    def _add_services(self):
        """Their runtimes and programs are at paths that only their containers have."""
        app = self.folder / "app"
        *java_flags, classes, main = services.java_program()
        dotnet, program, *arguments = services.command("dotnet")
        for source in classes, program.parent:
            shutil.copytree(source, app, dirs_exist_ok=True)
        shutil.copy(WORKLOADS / "known_stacks.py", app)
        run("chmod", "-R", "a+rX", app)

        def inside(path):
            return "/opt" / path.resolve().relative_to(installed.FOLDER.resolve())

        java = installed.program(JDK, "java").resolve()
        library = java.parents[1] / "lib/server/libjvm.so"
        (app / "unknown.so").write_bytes(
            library.read_bytes().replace(b"_pool_holder", b"_pool_keeper"))
        java_arguments = "-Xmx64m", *java_flags, "/app", main, services.MILLISECONDS
        commands = {
            "java": (inside(java), *java_arguments),
            "dotnet": (inside(dotnet), f"/app/{program.name}", *arguments),
            "python": (inside(installed.python_313()), "/app/known_stacks.py",
                       services.MILLISECONDS),
            "unknown-java": (inside(java), "-XX:+PreserveFramePointer", *java_arguments),
        }
        for user, name in enumerate(SERVICES, 1000):
            mounts = [bind(installed.FOLDER, "/opt"), bind(app, "/app"),
                      mount("tmpfs", "/tmp", "mode=1777")]
            if name == "unknown-java":
                mounts.append(bind(app / "unknown.so", inside(library)))
            self._add_container(name, commands[name], mounts, user=user,
                                environment=["HOME=/tmp"])

    def add_pod(self, name, profile, *flags, without=(), **changes):
        """The DaemonSet's pod, with more flags, fewer capabilities or changes to its spec."""
        spec = {**pod(), **changes}
        container, = spec["containers"]
        security = container["securityContext"]
        assert security["capabilities"]["drop"] == ["ALL"]
        assert security["seccompProfile"] == {"type": "RuntimeDefault"}
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounts = [bind(self._volume_path(name, volumes[use["name"]]), use["mountPath"],
                       "ro" if use.get("readOnly") else "rw") for use in container["volumeMounts"]]
        if not self.image:
            mounts.append(bind(self.folder / "bin", "/usr/local/bin"))
        gibibytes = int(re.fullmatch(r"(\d+)Gi", container["resources"]["limits"]["memory"])[1])
        self._add_container(
            name, ("mixprof", *container["args"], *flags), mounts, user=security["runAsUser"],
            capabilities=[f"CAP_{each}" for each in security["capabilities"]["add"]
                          if each not in without],
            image=self.image, profile=profile, shares_pids=spec["hostPID"],
            environment=[f"{variable['name']}=node-1" for variable in container["env"]],
            is_read_only=security["readOnlyRootFilesystem"],
            may_gain_privileges=security["allowPrivilegeEscalation"],
            # This machine's memory controller may be of version 1, which the node hides.
            resources={"memory": {"limit": gibibytes << 30}} if self.in_guest else None)

    def _volume_path(self, pod_name, volume):
        if "configMap" in volume:
            # The kubelet writes each file behind two links, so that it can replace all at once.
            folder = self.folder / f"{pod_name}-{volume['name']}"
            (folder / "..1").mkdir(parents=True)
            (folder / "..data").symlink_to("..1")
            assert manifest("ConfigMap")["metadata"]["name"] == volume["configMap"]["name"]
            for name, text in manifest("ConfigMap")["data"].items():
                (folder / "..1" / name).write_text(text)
                (folder / name).symlink_to(f"..data/{name}")
            return folder
        path = STATE + volume["hostPath"]["path"]
        self.setup.append(f"mkdir -p {path}")
        return path

    def run(self, script):
        """Starts the services, and then runs the script."""
        (self.folder / "script").write_text("\n".join([
            ". ./node.sh", *self.setup, f"start_services {' '.join(SERVICES)}", script]))
        if self.in_guest:
            vm_run(HOST, self.folder, "bash", "script", VM_INIT="systemd", VM_MEM="2048",
                   VM_ICOUNT="shift=1", VM_SHARE=str(installed.FOLDER))
            return
        with self.cgroup:
            run("unshare", "--pid", "--net", "--mount-proc", "--kill-child", "sh", "-c",
                'mount -t tmpfs run /run && mount --bind "$0" /sys/fs/cgroup && exec bash script',
                self.cgroup.path.parent, cwd=self.folder)

    def read(self, name):
        return (self.folder / name).read_text()

    def last_recording(self, agent):
        return recordings(self.folder / f"{agent}.data")[-1]

    def sampled_services(self, agent):
        """Those of SERVICES that are in its last recording, under the name of their container."""
        return {name for name in SERVICES
                if summary(self.last_recording(agent), "--service", f"shop/{name}")["samples"]}

    def metric(self, agent, name):
        return float(re.search(rf"^mixprof_{name} (.*)", self.read(f"{agent}.ipv4"), re.M)[1])

    def assert_named(self, agent, names=tuple(SERVICES)):
        """Requires the agent to have named 99% of each service's samples, and named them right."""
        print(self.read(f"{agent}.log"))
        assert self.read(f"{agent}.status") == "0\n"
        assert "without BPF" not in self.read(f"{agent}.log")
        for name in names:
            selection = self.last_recording(agent), "--service", f"shop/{name}"
            quality = summary(*selection)
            print(agent, name, {key: quality[key] for key in (
                "samples", "unnamed", "truncated", "unwound_in_kernel")})
            stacks = mixprof_stacks(*selection)
            # One .NET sample in 500 is in those, which by chance can be 1% of a short run.
            excused = 0 if THOROUGH else sum(
                count for stack, count in stacks.items() if stack[-1].startswith(WITHOUT_SYMBOLS))
            assert quality["unnamed"] - excused <= 0.01 * quality["samples"], quality["shortfalls"]
            assert_share(stacks, lambda stack: services.is_right(SERVICES[name], stack), 0.9)
