//! The benchmark's services, as one tool deploys them to fresh hosts of their own.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::tool::{App, Tool};
use crate::lab::{Host, Lab, Layout};
use crate::process;
use crate::traffic::Site;

const NAME: &str = "bench";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Publishing {
    /// `ports`: each service has a port of the host.
    Ports,
    /// `x-ports`: each service has a name on Caddy's port.
    Proxy,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub services: u8,
    /// Each runs one replica of every service.
    pub hosts: u8,
    pub publishing: Publishing,
}

pub struct Stack<'a> {
    lab: Lab,
    tool: &'a Tool,
    shape: Shape,
}

impl<'a> Stack<'a> {
    pub fn new(tool: &'a Tool, shape: Shape) -> Result<Self> {
        let lab = Lab::start(&Layout::of([]).with_hosts(shape.hosts))?;
        fs::create_dir(lab.folder().join(NAME))?;
        Ok(Self { lab, tool, shape })
    }

    /// Deploys the image, and returns how many seconds that took. `release` goes into the
    /// environment, so that a container can change while its image doesn't.
    pub fn deploy(&self, image: &str, release: u8) -> Result<f64> {
        let folder = self.lab.folder().join(NAME);
        let file = format!("{:#}\n", self.compose_file(image, release));
        fs::write(folder.join("compose.yaml"), file)?;
        let commands = self.tool.deploy(&App {
            lab: &self.lab,
            folder: &folder,
            name: NAME,
            hosts: self.shape.hosts,
        });

        let start = Instant::now();
        for mut command in commands {
            process::output(&mut command)?;
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// Every service on every host.
    pub fn sites(&self) -> Vec<Site> {
        let on = |host: Host| {
            (1..=self.shape.services).map(move |service| {
                let port = match self.shape.publishing {
                    Publishing::Ports => host_port(service),
                    Publishing::Proxy => 80,
                };
                Site {
                    address: (host.address(), port).into(),
                    name: host_name(service),
                }
            })
        };
        Host::first(self.shape.hosts).flat_map(on).collect()
    }

    /// Checks that every site serves the image, and that each host runs one healthy container of
    /// it for each service. Returns their IDs.
    pub fn verify(&self, image: &str) -> Result<BTreeSet<String>> {
        self.sites()
            .iter()
            .try_for_each(|it| it.await_image(image))?;
        let mut containers = BTreeSet::new();
        for host in Host::first(self.shape.hosts) {
            let mut list = self.docker(host);
            list.args(["ps", "--quiet", "--filter", "health=healthy", "--filter"])
                .arg(format!("ancestor={image}"));
            let list = process::output(&mut list)?;
            let (found, wanted) = (list.lines().count(), self.shape.services);
            ensure!(
                found == usize::from(wanted),
                "{} runs {found} healthy containers of {image}, not {wanted}",
                host.name()
            );
            containers.extend(list.lines().map(String::from));
        }
        Ok(containers)
    }

    /// Whether the first host has started a container of the image, even one that is gone.
    pub fn has_started(&self, image: &str) -> Result<bool> {
        let docker = |words: &[&str]| process::output(self.docker(Host::FIRST).args(words));
        let id = docker(&["image", "inspect", "--format", "{{.Id}}", image])?;
        let started = docker(&[
            "events",
            "--since=1h",
            "--until=0s",
            "--filter=event=start",
            "--format={{.Actor.Attributes.image}}",
        ])?;
        Ok(started.lines().any(|it| it == image || it == id.trim_end()))
    }

    fn docker(&self, host: Host) -> Command {
        let mut docker = Command::new("docker");
        self.lab
            .configure(&mut docker)
            .env("DOCKER_HOST", self.lab.url(host));
        docker
    }

    fn compose_file(&self, image: &str, release: u8) -> Value {
        let services = (1..=self.shape.services).map(|number| {
            let mut service = json!({
                "image": image,
                "environment": {"RELEASE": release.to_string()},
                "healthcheck": {
                    "test": ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8080/"],
                    "interval": "2s",
                    "timeout": "10s",
                },
            });
            let (key, entry) = match self.shape.publishing {
                Publishing::Ports => ("ports", format!("{}:8080", host_port(number))),
                Publishing::Proxy => ("x-ports", format!("{}:8080/http", host_name(number))),
            };
            service[key] = json!([entry]);
            // Compose is run once for each host, and would put all replicas on each.
            if self.shape.hosts > 1 && self.tool.is_regatta() {
                service["deploy"] = json!({"replicas": self.shape.hosts});
            }
            (format!("web-{number}"), service)
        });
        json!({"services": services.collect::<Map<_, _>>()})
    }
}

fn host_port(service: u8) -> u16 {
    8000 + u16::from(service)
}

fn host_name(service: u8) -> String {
    format!("web-{service}.test")
}
