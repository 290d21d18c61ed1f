//! Times the rollout of one changed app while one more cluster is dead.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::Size;
use super::project::{App, Format, Project};
use super::servers::Servers;
use crate::bench::measure::measure;
use crate::bench::report::{self, Table};
use crate::bench::tool::Contender;
use crate::lab::{Api, Endpoint};
use crate::process;

/// The ways in which a cluster can be dead.
#[derive(Clone, Copy)]
enum Death {
    Refusing,
    Dropping,
    Silent,
}

impl Death {
    const ALL: [Self; 3] = [Self::Refusing, Self::Dropping, Self::Silent];

    fn context(self) -> &'static str {
        match self {
            Self::Refusing => "refusing",
            Self::Dropping => "dropping",
            Self::Silent => "silent",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Refusing => "refuses connections",
            Self::Dropping => "lets connections time out",
            Self::Silent => "connects and never answers",
        }
    }
}

/// A loopback port that stays dead, and ours, until this value is dropped.
struct DeadPort {
    address: SocketAddr,
    _socket: Socket,
    _queued: Option<TcpStream>,
}

impl DeadPort {
    fn open(death: Death) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = socket.local_addr()?.as_socket();
        let address = address.context("the socket has no IP address")?;
        let mut queued = None;
        match death {
            Death::Refusing => {}
            // Linux queues one connection more than the backlog, and then ignores new ones.
            Death::Dropping => {
                socket.listen(0)?;
                queued = Some(TcpStream::connect(address)?);
            }
            Death::Silent => socket.listen(1024)?,
        }
        Ok(Self {
            address,
            _socket: socket,
            _queued: queued,
        })
    }
}

pub fn section(regatta: &Contender, size: Size) -> Result<String> {
    let servers = Servers::start(size.clusters)?;
    let mut project = servers.project("app", Format::Manifests, size.apps)?;
    process::output(&mut project.apply(regatta, &servers.far)?)?;

    let mut table = Table::new(["dead cluster", "others updated after", "command ends after"]);
    for death in [None].into_iter().chain(Death::ALL.map(Some)) {
        let name = death.map_or("none", Death::description);
        let times = trial(regatta, &servers, &mut project, death);
        let times = times.with_context(|| format!("could not time the row \"{name}\""))?;
        table.row([name.into()].into_iter().chain(times.map(report::seconds)));
    }
    Ok(format!(
        "One of {} apps changed, on {} live clusters 40 ms away.\n\n{table}",
        size.apps, size.clusters
    ))
}

/// The seconds until every live cluster has the change, and until the command ends.
fn trial(
    regatta: &Contender,
    servers: &Servers,
    project: &mut Project,
    death: Option<Death>,
) -> Result<[f64; 2]> {
    let mut contexts = servers.far.clone();
    let dead = death.map(Death::context);
    let port = death.map(DeadPort::open).transpose()?;
    if let Some((context, port)) = dead.zip(port.as_ref()) {
        servers.lab.add_contexts(&[Endpoint {
            context: context.into(),
            address: port.address,
        }])?;
        contexts.push(context.into());
    }

    let before = servers.expect(project)?;
    project.change_one()?;
    let arrivals = await_image(&servers.apis, &project.apps[0])?;
    let mut apply = project.regatta(regatta, "apply", &contexts, 1)?;
    let start = Instant::now();
    let (cost, output) = measure(apply.args(["--yes", "--no-wait", "-o", "json"]))?;

    let said = || format!("it said:\n{}", String::from_utf8_lossy(&output.stderr));
    servers
        .expect_changes(project, &before, 1)
        .with_context(said)?;
    let result: Value = serde_json::from_slice(&output.stdout).with_context(said)?;
    let releases = result["releases"].as_array().into_iter().flatten();
    let unreachable = releases.filter(|it| it["state"] == "unreachable");
    let mut unreachable: Vec<_> = unreachable.filter_map(|it| it["target"].as_str()).collect();
    unreachable.dedup();
    ensure!(
        unreachable == dead.as_slice(),
        "it calls {unreachable:?} unreachable, not {:?}",
        dead.as_slice()
    );

    let mut last = start;
    for _ in &servers.apis {
        let arrival = arrivals.recv_timeout(Duration::from_secs(10));
        last = last.max(arrival.context("a watch missed the change")?);
    }
    Ok([(last - start).as_secs_f64(), cost.seconds])
}

/// Delivers, for each server, the moment at which the app's Deployment gets the app's image.
fn await_image(apis: &[Api], app: &App) -> Result<Receiver<Instant>> {
    let (sender, arrivals) = mpsc::channel();
    let path = format!("/apis/apps/v1/namespaces/{}/deployments", app.name);
    for api in apis {
        let (mut events, sender, image) = (api.watch(&path)?, sender.clone(), app.image());
        thread::spawn(move || {
            let has_image = |event: Value| {
                event["object"]["spec"]["template"]["spec"]["containers"][0]["image"] == image
            };
            if events.any(has_image) {
                let _ = sender.send(Instant::now());
            }
        });
    }
    Ok(arrivals)
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind, Read};

    use super::*;

    fn first_byte(death: Death) -> (bool, io::Result<usize>) {
        let patience = Duration::from_millis(200);
        let port = DeadPort::open(death).unwrap();
        let stream = TcpStream::connect_timeout(&port.address, patience);
        let connected = stream.is_ok();
        let read = stream.and_then(|mut stream| {
            stream.set_read_timeout(Some(patience))?;
            stream.read(&mut [0])
        });
        (connected, read)
    }

    #[test]
    fn each_dead_port_fails_in_its_own_way() {
        let failures = Death::ALL.map(first_byte);
        assert_eq!(
            failures.map(|(connected, read)| (connected, read.unwrap_err().kind())),
            [
                (false, ErrorKind::ConnectionRefused),
                (false, ErrorKind::TimedOut),
                (true, ErrorKind::WouldBlock),
            ]
        );
    }
}
