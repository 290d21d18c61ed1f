//! The setting of one Docker test: a Compose project with a name of its own, and its hosts.

use std::fs::File;
use std::process::Command;

use serde_json::Value;

use crate::scene::{Ran, Scene, lab, run};

/// Tests that take no fixed port and start no proxy all use this host. It is the Docker context.
const SHARED: usize = 1;

pub struct Site {
    /// Its folder holds the project, and `NS` stands for the app's name.
    pub scene: Scene,
    pub hosts: Vec<usize>,
    /// What `--host` gets for each host.
    pub urls: Vec<String>,
    _leases: Vec<File>,
}

impl Site {
    pub fn shared() -> Self {
        Self::new(vec![SHARED], Vec::new())
    }

    /// Waits until these hosts, out of 2 to 6, are free of other tests.
    pub fn on(hosts: &[usize]) -> Self {
        assert!(hosts.is_sorted() && !hosts.contains(&SHARED));
        let lease = |host| {
            let file = File::create(lab().join(format!("h{host}.lease"))).unwrap();
            file.lock().unwrap();
            file
        };
        Self::new(hosts.to_vec(), hosts.iter().map(lease).collect())
    }

    fn new(hosts: Vec<usize>, leases: Vec<File>) -> Self {
        let urls = hosts.iter().map(|&host| socket(host)).collect();
        Self {
            scene: Scene::without_namespace("c2"),
            hosts,
            urls,
            _leases: leases,
        }
    }

    pub fn app(&self) -> &str {
        &self.scene.namespace
    }

    pub fn compose(&self, project: &str) {
        self.scene.write("compose.yaml", project);
    }

    /// `regatta LINE` for the site's release.
    pub fn prepared(&self, line: &str) -> Command {
        let hosts = self.urls.join(" --host ");
        self.scene.bare(&format!(
            "{line} --app NS --proxy-image lab/caddy:2 --host {hosts}"
        ))
    }

    pub fn regatta(&self, line: &str) -> Ran {
        run(&mut self.prepared(line), "")
    }

    /// Applies the project, and holds that a second plan is empty.
    #[track_caller]
    pub fn apply(&self, project: &str) -> Ran {
        self.apply_with(project, "")
    }

    #[track_caller]
    pub fn apply_with(&self, project: &str, flags: &str) -> Ran {
        self.compose(project);
        let ran = self.regatta(&format!("apply --yes {flags}")).succeeds();
        self.regatta(&format!("plan --exit-code {flags}"))
            .succeeds();
        ran
    }

    /// `docker LINE` on the first host.
    pub fn docker(&self, line: &str) -> Ran {
        self.docker_on(self.hosts[0], line)
    }

    pub fn docker_on(&self, host: usize, line: &str) -> Ran {
        run(
            self.scene
                .command("docker", line)
                .env("DOCKER_HOST", socket(host)),
            "",
        )
    }

    /// A container on the first host, such as `NS-web-1`, or null.
    pub fn inspect(&self, container: &str) -> Value {
        self.docker(&format!("container inspect {container}"))
            .json()[0]
            .clone()
    }
}

impl Drop for Site {
    /// Leaves the hosts as the next test expects them, also after a failure.
    fn drop(&mut self) {
        for &host in &self.hosts {
            let filter = if host == SHARED {
                "--filter label=com.docker.compose.project=NS"
            } else {
                ""
            };
            let containers = self
                .docker_on(host, &format!("ps --all --quiet {filter}"))
                .stdout;
            self.docker_on(host, &format!("rm --force {containers}"));
            if host != SHARED {
                self.docker_on(host, "volume rm regatta-proxy-config");
            }
        }
    }
}

pub fn socket(host: usize) -> String {
    format!("unix://{}/h{host}/docker.sock", lab().display())
}
