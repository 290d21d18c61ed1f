//! `regatta serve` as a pod, applied from `deploy/` as it is.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use serde_json::json;

use super::Node;
use crate::access::Access;
use crate::fleet::Fleet;
use crate::scene::{Ran, Scene, run, until};
use crate::serve::{commit, git};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The lab has no base image to build the Dockerfile on, so this has only Regatta and Git.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let scene = Scene::without_namespace("node");
    let name = format!("docker.io/lab/regatta:{}", scene.namespace);
    let shell = |script: &str| {
        let mut shell = scene.command("sh", "-ec");
        shell.args([script, "sh", env!("CARGO_BIN_EXE_regatta")]);
        run(&mut shell, "").succeeds().stdout
    };
    let digest = shell(
        r#"mkdir -p root/bin
        strip -o root/bin/regatta "$1"
        cp "$(git --exec-path)/git" root/bin/git
        ldd root/bin/* | grep -o '/[^ ]* (' | tr -d ' (' | sort -u | xargs cp --parents -Lt root
        chmod -R a+rX root
        tar -C root -cf layer.tar .
        sha256sum layer.tar"#,
    );
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Entrypoint": ["regatta"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    scene.write("config.json", &config.to_string());
    scene.write("manifest.json", &manifest.to_string());
    shell(
        r#"tar -cf image.tar manifest.json config.json layer.tar
        ctr --address "${CONTAINERD_ADDRESS:?}" images import image.tar"#,
    );
    name
});

/// A namespace that is ready for `deploy/`, and a repository that its pods can reach.
struct Installation {
    node: Node,
    fleet: Fleet,
    repository: String,
}

impl Installation {
    fn new() -> Self {
        let node = Node::new();
        node.kubectl("label namespace NS pod-security.kubernetes.io/enforce=restricted")
            .succeeds();
        let access = Access::to(&node);
        access.save(&node, "linked");
        let flat = node.kubectl("config view --kubeconfig linked --flatten");
        node.write("kubeconfig", &flat.succeeds().stdout);

        // Without kube-proxy, the address that the kubelet gives a pod leads nowhere.
        let (host, port) = (access.address().ip(), access.address().port());
        let variables = format!(
            "REGATTA_TOKEN=NS-token\nKUBERNETES_SERVICE_HOST={host}\nKUBERNETES_SERVICE_PORT={port}"
        );
        node.write("regatta.env", &variables);
        node.kubectl("create secret generic regatta --from-env-file regatta.env")
            .succeeds();

        let fleet = Fleet::on("node", "1");
        fleet.describe(2, "shop: APP", "");
        fleet.edit("replicas: '0'", "replicas: '1'");
        git(&fleet, "init --initial-branch=main");
        commit(&fleet, "Start");
        let address = serve_git(fleet.folder().to_owned(), access.address());
        Self {
            node,
            fleet,
            repository: format!("git://{address}/.git"),
        }
    }

    fn commit_level_two(&self) {
        self.fleet.edit("level: one", "level: two");
        commit(&self.fleet, "Go to two");
    }

    /// Holds that the pods become ready, and that a second plan is empty.
    fn install(&self, project: &str, flags: &str) {
        self.regatta("apply", project, &format!("{flags} --yes"))
            .succeeds();
        self.regatta("plan", project, &format!("{flags} --exit-code"))
            .succeeds();
    }

    fn regatta(&self, verb: &str, project: &str, flags: &str) -> Ran {
        let mut command = self.node.bare(&format!(
            "{verb} --kubeconfig kubeconfig --var namespace=NS --var interval=1s \
             --var image={} --var repository={} {flags}",
            *IMAGE, self.repository
        ));
        run(command.arg(Path::new(ROOT).join(project)), "")
    }

    #[track_caller]
    fn delivers(&self, levels: &str, states: &str) {
        until(&format!("the targets run {levels}"), || {
            self.fleet.levels(2) == levels && self.fleet.states() == states
        });
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = "logs --selector app.kubernetes.io/name=regatta --prefix --tail 15";
            eprintln!("the pods had said:\n{}", self.node.kubectl(logs).all());
        }
        self.node
            .kubectl("delete deployment/regatta clusterrolebinding/regatta-NS");
        self.fleet
            .kubectl("delete namespace NS-t1 NS-t2 --wait=false");
    }
}

/// Serves the repository in `folder` on the address of the node, which is the API server's.
fn serve_git(folder: PathBuf, node: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind((node.ip(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten().map(OwnedFd::from) {
            let mut git = Command::new("git");
            git.args([
                "daemon",
                "--inetd",
                "--export-all",
                "--log-destination=none",
            ])
            .arg(format!("--base-path={}", folder.display()))
            .stdin(client.try_clone().unwrap())
            .stdout(client);
            thread::spawn(move || git.status());
        }
    });
    address
}

#[test]
fn a_pod_pulls_for_its_own_target_with_its_service_account() {
    let installation = Installation::new();
    installation.install("deploy/pull.yaml", "--var target=t2");
    installation.delivers("- one", "pending ready");

    installation.commit_level_two();
    installation.delivers("- two", "pending ready");
}

#[test]
fn two_pods_split_a_fleet_by_leases_that_their_service_account_keeps() {
    let installation = Installation::new();
    let node = &installation.node;
    node.kubectl("create secret generic regatta-kubeconfig --from-file kubeconfig")
        .succeeds();
    installation.install("deploy", "");
    until("each pod holds a target", || {
        let line = "get leases -l regatta.dev/lease-of=target -o jsonpath={..holderIdentity}";
        let holders = node.kubectl(line).stdout;
        holders.split_once(' ').is_some_and(|(t1, t2)| t1 != t2)
    });

    installation.commit_level_two();
    installation.delivers("two two", "ready ready");

    // The kubeconfig could keep the Leases too, but the service account is to.
    node.kubectl("delete rolebinding regatta").succeeds();
    until("the pods miss their right", || {
        let logs = node.kubectl("logs --selector app.kubernetes.io/name=regatta --tail 100");
        logs.stdout.contains("Leases in namespace")
    });
}

#[test]
fn the_dockerfile_pins_the_programs_that_the_tests_run() {
    let read = |file| fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    let (dockerfile, lab) = (read("Dockerfile"), read("xtask/src/lab/programs.rs"));
    let words = dockerfile.split_whitespace();
    let pins = words.filter_map(|word| {
        (word.strip_prefix("--checksum=sha256:")).or_else(|| word.strip_prefix("${CHANNEL}/"))
    });
    let pins: Vec<_> = pins.collect();
    assert_eq!(pins.len(), 6);
    for pin in pins {
        assert!(lab.contains(pin), "{pin}");
    }
}
