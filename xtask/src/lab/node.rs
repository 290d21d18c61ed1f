//! A real node: containerd, a kubelet and the scheduler.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Api;
use super::home::Home;
use super::supervisor::Supervisor;
use super::{cgroups, images, isolation, packages, programs};
use crate::process;

const NAME: &str = "node";

/// Within the lab's mount namespace this folder is the lab's own.
const RUNTIME_SOCKET: &str = "/run/containerd/containerd.sock";

/// The containerd namespace that a kubelet uses, and the parent of its containers' cgroups.
const NAMESPACE: &str = "k8s.io";

const RUNTIME_STATE: &str = "containerd-state";

/// The device that pods are plugged into.
const BRIDGE: &str = "pods";

/// Whether new devices go without an IPv6 address, in this network namespace.
const NO_IPV6: &str = "/proc/sys/net/ipv6/conf/default/disable_ipv6";

pub fn start(home: &Home, supervisor: &mut Supervisor, kubeconfig: &Path) -> Result<()> {
    settle_addresses()?;
    start_runtime(home, supervisor)?;

    let mut scheduler = programs::KUBERNETES.command("kube-scheduler")?;
    scheduler
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .args(["--leader-elect=false", "--secure-port=0"]);
    supervisor.start("scheduler", &mut scheduler)?;

    let mut kubelet = programs::KUBERNETES.command("kubelet")?;
    kubelet
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .arg("--config")
        .arg(home.write("kubelet.json", kubelet_config(home).to_string())?)
        .arg("--root-dir")
        .arg(home.join("kubelet"))
        .arg("--cert-dir")
        .arg(home.join("kubelet/pki"))
        .args(["--hostname-override", NAME])
        .args(["--node-ip", isolation::ADDRESS]);
    supervisor.start("kubelet", &mut kubelet)
}

/// Chromium aborts its requests whenever the machine gains or loses an address, so a pod that comes
/// or goes must bring none.
fn settle_addresses() -> Result<()> {
    if Path::new(NO_IPV6).exists() {
        fs::write(NO_IPV6, "1")?;
    }
    isolation::add_bridge(BRIDGE, Ipv4Addr::new(10, 232, 0, 1), 16)
}

/// What points `ctr` at the node's images, from outside the lab's mount namespace.
pub fn variables(home: &Home) -> [(&'static str, OsString); 2] {
    let socket = isolation::own_folder(home, "/run/containerd").join("containerd.sock");
    [
        ("CONTAINERD_ADDRESS", socket.into()),
        ("CONTAINERD_NAMESPACE", NAMESPACE.into()),
    ]
}

/// Whether the node is ready, and rid of the taint that it registers with.
pub fn takes_pods(api: &Api) -> bool {
    api.get(&format!("/api/v1/nodes/{NAME}")).is_ok_and(|node| {
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
            && node["spec"]["taints"].is_null()
    })
}

/// Removes only this lab's cgroups, since all labs' nodes share their parent.
pub fn remove_cgroups(home: &Home) -> io::Result<()> {
    let tasks = format!("{RUNTIME_STATE}/io.containerd.runtime.v2.task/{NAMESPACE}");
    let Ok(containers) = fs::read_dir(home.join(tasks)) else {
        return Ok(());
    };
    for container in containers {
        cgroups::remove(&Path::new(NAMESPACE).join(container?.file_name()))?;
    }
    Ok(())
}

fn start_runtime(home: &Home, supervisor: &mut Supervisor) -> Result<()> {
    fs::create_dir(home.join("cni"))?;
    home.write("cni/10-lab.conflist", pod_network(home).to_string())?;
    let config = home.write("containerd.toml", runtime_config(home))?;
    supervisor.start(
        "containerd",
        Command::new("containerd").arg("--config").arg(config),
    )?;
    supervisor.await_program("containerd", || Path::new(RUNTIME_SOCKET).exists())?;

    let archive = home.write("images.tar", images::archive()?)?;
    let mut import = Command::new("ctr");
    import
        .args(["--address", RUNTIME_SOCKET, "--namespace", NAMESPACE])
        .args(["images", "import"])
        .arg(archive);
    process::output(&mut import).map(drop)
}

/// Sandboxed machines forbid lowering an OOM score and loading an `AppArmor` profile.
fn runtime_config(home: &Home) -> String {
    // A JSON string is a TOML string too.
    let path = |name| json!(home.join(name));
    format!(
        r#"version = 2
root = {root}
state = {state}
grpc.address = "{RUNTIME_SOCKET}"

[plugins."io.containerd.internal.v1.opt"]
path = {opt}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/{pause}"
restrict_oom_score_adj = true
netns_mounts_under_state_dir = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = {networks} }}
"#,
        root = path("containerd"),
        state = path(RUNTIME_STATE),
        opt = path("containerd-opt"),
        pause = images::PAUSE,
        plugins = packages::CNI_PLUGINS,
        networks = path("cni"),
    )
}

fn pod_network(home: &Home) -> Value {
    json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [{
        "type": "bridge",
        "bridge": BRIDGE,
        "isGateway": true,
        "hairpinMode": true,
        "ipam": {
            "type": "host-local",
            "subnet": "10.232.0.0/16",
            "dataDir": home.join("ipam"),
            "routes": [{"dst": "0.0.0.0/0"}],
        },
    }]})
}

fn kubelet_config(home: &Home) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{RUNTIME_SOCKET}"),
        "podLogsDir": home.join("pod-logs"),
        "volumePluginDir": home.join("flex"),
        "maxPods": 250,
        "resolvConf": "",

        // The kubelet is a guest: it manages none of the machine's cgroups, swap or OOM scores.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "oomScoreAdj": 0,

        // A nearly full disk must not evict pods, or delete images that can't be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},

        // Its port can be reached only from within the lab's network.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    })
}
