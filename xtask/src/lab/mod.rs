//! Real Kubernetes clusters and Docker hosts on one Linux machine.
//!
//! This side of a lab starts it, enters it and removes it. The programs themselves are children
//! of a second process, the [`keeper`].

mod api;
mod arguments;
mod audit;
mod certificates;
mod cgroups;
mod charts;
mod control_plane;
mod home;
mod hosts;
pub mod images;
mod isolation;
mod keeper;
mod kubeconfig;
mod layout;
mod node;
mod packages;
mod ports;
pub mod programs;
mod relay;
mod stand_in;
mod supervisor;

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, mem};

use anyhow::{Context, Result, bail};

pub use self::api::Api;
pub use self::arguments::Arguments;
pub use self::audit::Request;
use self::home::Home;
pub use self::hosts::Host;
use self::isolation::Visit;
pub use self::isolation::is_possible as can_run_node;
pub use self::kubeconfig::Endpoint;
pub use self::layout::{Cluster, Kind, Layout};
pub use self::packages::{
    has_action_tools, has_browser, install_action_tools, install_browser, is_static,
};
pub use self::ports::{LOOPBACK, free_address};
use crate::{cargo, process};

/// Longer than the keeper's own limits, whose errors say more.
const START_LIMIT: Duration = Duration::from_mins(10);

/// A running lab, which the calling thread and all that it starts have entered.
pub struct Lab {
    home: Home,
    layout: Layout,
    variables: Vec<(&'static str, OsString)>,
    /// Absent if the lab has no network of its own.
    _visit: Option<Visit>,
    /// Absent for a visitor to the background lab.
    _ownership: Option<Ownership>,
}

impl Lab {
    /// Starts a lab that ends when this value is dropped, or this process dies.
    pub fn start(layout: &Layout) -> Result<Self> {
        let name = format!("{:08x}", fastrand::u32(..));
        let ownership = Ownership::launch(&name, layout, Lifetime::OfOwner)?;
        Self::enter(ownership.home.clone(), Some(ownership))
    }

    /// Starts a lab that stays until [`Lab::stop_background`].
    fn start_background(name: &str, layout: &Layout) -> Result<()> {
        let ownership = Ownership::launch(name, layout, Lifetime::UntilStopped)?;
        mem::forget(ownership);
        Ok(())
    }

    fn background_is_up(name: &str) -> Result<bool> {
        let home = Home::named(name)?;
        Ok(home.is_owned() && home.ready_mark().exists())
    }

    fn visit_background(name: &str) -> Result<Self> {
        if !Self::background_is_up(name)? {
            bail!("no lab named {name} is up; start one with `cargo xtask lab up`");
        }
        Self::enter(Home::named(name)?, None)
    }

    fn stop_background(name: &str) -> Result<()> {
        Home::named(name)?.demolish()
    }

    fn enter(home: Home, ownership: Option<Ownership>) -> Result<Self> {
        let layout = Layout::read(&home)?;
        let visit = (layout.is_isolated())
            .then(|| Visit::begin(home.keeper()?))
            .transpose()?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let mut folders = vec![
            hosts::client::commands(&home),
            programs::KUBERNETES.folder()?,
        ];
        let mut variables = Vec::new();
        if layout.extras {
            folders.push(programs::EXTRAS.folder()?);
            variables.push(("REGATTA_LAB_HELM3", programs::HELM_3.folder()?.into()));
            let servers = charts::Servers::read(&home)?.variables();
            variables.extend(servers.map(|(name, value)| (name, value.into())));
        }
        // Reading a Compose file needs no engine, and without hosts there may be no `docker` at all.
        if layout.extras && layout.hosts == 0 {
            folders.push(programs::COMPOSE.folder()?);
        }
        if layout.has_node() {
            variables.extend(node::variables(&home));
        }
        folders.extend(env::split_paths(&inherited));
        variables.push(("PATH", env::join_paths(folders)?));
        Ok(Self {
            variables,
            home,
            layout,
            _visit: visit,
            _ownership: ownership,
        })
    }

    /// A folder that is deleted with the lab.
    pub fn folder(&self) -> &Path {
        self.home.path()
    }

    pub fn api(&self, context: &str) -> Result<Api> {
        Api::connect(&self.home, context)
    }

    /// What `--host` and `DOCKER_HOST` take to reach the host.
    pub fn url(&self, host: Host) -> String {
        host.url(&self.home)
    }

    /// Where the context's API server listens.
    pub fn address(&self, context: &str) -> Result<SocketAddr> {
        let server = kubeconfig::access(&self.home, context)?.server;
        Ok(server.trim_start_matches("https://").parse()?)
    }

    pub fn add_contexts(&self, endpoints: &[Endpoint]) -> Result<()> {
        kubeconfig::extend(&self.home, endpoints)
    }

    /// What an audited cluster was asked so far, by others than the lab itself.
    pub fn requests(&self, cluster: &str) -> Result<Vec<Request>> {
        audit::requests(&self.home, cluster)
    }

    /// Points the command at this lab, and away from the user's own clusters, engines and caches.
    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        cargo::forget_package(command);
        hosts::client::configure(&self.home, command);
        charts::confine_helm(&self.home, command);
        if self.layout.is_isolated() {
            // Nothing outside can be reached, and failing at once beats waiting for a timeout.
            command.env("CARGO_NET_OFFLINE", "true");
            for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
                command.env_remove(proxy).env_remove(proxy.to_uppercase());
            }
        }
        command
            .envs(self.variables.iter().cloned())
            .env("REGATTA_LAB", self.home.path())
            .env("KUBECONFIG", self.home.kubeconfig())
            .env("KUBECACHEDIR", self.home.join("kubectl-cache"))
    }
}

#[derive(Clone, Copy)]
enum Lifetime {
    OfOwner,
    UntilStopped,
}

/// The duty to remove a lab.
struct Ownership {
    home: Home,
    keeper: Option<Child>,
    lock: File,
}

impl Ownership {
    fn launch(name: &str, layout: &Layout, lifetime: Lifetime) -> Result<Self> {
        for set in layout.programs() {
            programs::fetch_missing(&set)?;
        }
        if layout.is_isolated() {
            packages::install_missing(layout)?;
        }

        let start = Instant::now();
        let (home, lock) = Home::create(name)?;
        let mut ownership = Self {
            home,
            keeper: None,
            lock,
        };
        layout.write(&ownership.home)?;
        ownership.start_keeper(layout, lifetime)?;

        let seconds = start.elapsed().as_secs_f64();
        eprintln!("The lab is up after {seconds:.0} s: {layout}.");
        Ok(ownership)
    }

    fn start_keeper(&mut self, layout: &Layout, lifetime: Lifetime) -> Result<()> {
        let mut command = process::xtask();
        command.args(["lab", "keep"]).arg(self.home.path());
        if layout.is_isolated() {
            command = isolation::wrap(&command);
        }
        match lifetime {
            // The kernel closes the pipe however this process ends, and the keeper notices.
            Lifetime::OfOwner => command.arg("--until-eof").stdin(Stdio::piped()),
            // Holding the lock makes the keeper the lab's owner once this process has left.
            Lifetime::UntilStopped => command.stdin(self.lock.try_clone()?),
        };

        let log = self.home.log("keeper");
        // A group of its own keeps Ctrl-C away from the lab until the command in it has ended.
        command
            .process_group(0)
            .stdout(self.home.lock_for_processes()?)
            .stderr(File::create(&log)?);
        let keeper = self.keeper.insert(process::spawn(&mut command)?);
        drop(command);
        self.home.record_keeper(process::pid(keeper))?;

        process::until("the lab", START_LIMIT, || {
            if keeper.try_wait()?.is_some() {
                let log = fs::read_to_string(&log)?;
                bail!("{}", log.trim_start_matches("error: ").trim_end());
            }
            Ok(self.home.ready_mark().exists())
        })
        .context("the lab did not start")
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        if let Err(error) = self.home.demolish() {
            eprintln!("warning: {error:#}");
        }
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.try_wait();
        }
    }
}
