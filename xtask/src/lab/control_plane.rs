//! Starts etcd, API servers and controller managers.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use anyhow::Result;

use super::certificates::{ACCOUNT_KEY, ACCOUNT_PUBLIC_KEY, CA, SERVER, SERVER_KEY};
use super::home::Home;
use super::kubeconfig::Endpoint;
use super::layout::{Cluster, Kind};
use super::ports::{LOOPBACK, free_address};
use super::supervisor::Supervisor;
use super::{audit, isolation, programs};
use crate::digest;

const TOKENS: &str = "tokens.csv";

/// One etcd for all clusters, each under a key prefix, so that a cluster costs one API server.
pub struct Store(SocketAddr);

impl Store {
    pub fn start(home: &Home, supervisor: &mut Supervisor) -> Result<Self> {
        let address = free_address(LOOPBACK)?;
        let clients = format!("http://{address}");
        let peers = format!("http://{}", free_address(LOOPBACK)?);
        let mut etcd = programs::KUBERNETES.command("etcd")?;
        etcd.arg("--data-dir")
            .arg(home.join("etcd"))
            .args(["--listen-client-urls", &clients])
            .args(["--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers])
            .args(["--initial-advertise-peer-urls", &peers])
            .arg(format!("--initial-cluster=default={peers}"))
            .args(["--logger=zap", "--quota-backend-bytes=8000000000"]);
        supervisor.start("etcd", &mut etcd)?;
        supervisor.await_program("etcd", || TcpStream::connect(address).is_ok())?;
        Ok(Self(address))
    }
}

/// Makes the administrator's token. It is random because other users can reach loopback too.
pub fn admit_users(home: &Home) -> Result<String> {
    let token = digest::secret()?;
    home.write(TOKENS, format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
}

pub fn start_api_server(
    home: &Home,
    supervisor: &mut Supervisor,
    cluster: &Cluster,
    store: &Store,
) -> Result<Endpoint> {
    let address = free_address(match cluster.kind {
        Kind::Node => isolation::ADDRESS.parse()?,
        Kind::Bare | Kind::Controllers | Kind::StandIn => LOOPBACK,
    })?;
    let mut server = programs::KUBERNETES.command("kube-apiserver")?;
    server
        .arg(format!("--etcd-servers=http://{}", store.0))
        .arg(format!("--etcd-prefix=/{}", cluster.name))
        .arg(format!("--bind-address={}", address.ip()))
        .arg(format!("--advertise-address={}", address.ip()))
        .arg(format!("--secure-port={}", address.port()))
        // The reconciler would publish the address as an endpoint, which loopback can't be.
        .arg("--endpoint-reconciler-type=none")
        // The node's name resolves nowhere.
        .arg("--kubelet-preferred-address-types=InternalIP")
        .arg("--authorization-mode=RBAC")
        .arg("--allow-privileged")
        .arg("--service-cluster-ip-range=10.96.0.0/16")
        .arg("--service-account-issuer=https://kubernetes.default.svc");
    for (flag, file) in [
        ("--tls-cert-file", SERVER),
        ("--tls-private-key-file", SERVER_KEY),
        ("--client-ca-file", CA),
        ("--token-auth-file", TOKENS),
        ("--service-account-key-file", ACCOUNT_PUBLIC_KEY),
        ("--service-account-signing-key-file", ACCOUNT_KEY),
    ] {
        server.arg(flag).arg(home.join(file));
    }
    if cluster.is_audited {
        audit::enable(home, &cluster.name, &mut server)?;
    }

    let name = format!("{}-api", cluster.name);
    if cluster.is_shaky {
        supervisor.start_shaky(&name, server)?;
    } else {
        supervisor.start(&name, &mut server)?;
    }
    let context = cluster.name.clone();
    Ok(Endpoint { context, address })
}

pub fn start_controllers(
    home: &Home,
    supervisor: &mut Supervisor,
    cluster: &Cluster,
    kubeconfig: &Path,
) -> Result<()> {
    let mut manager = programs::KUBERNETES.command("kube-controller-manager")?;
    manager
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .args(["--leader-elect=false", "--secure-port=0"])
        .args(["--kube-api-qps=500", "--kube-api-burst=1000"]);
    for (flag, file) in [
        ("--service-account-private-key-file", ACCOUNT_KEY),
        ("--root-ca-file", CA),
        ("--flex-volume-plugin-dir", "flex"),
    ] {
        manager.arg(flag).arg(home.join(file));
    }
    supervisor.start(&format!("{}-controllers", cluster.name), &mut manager)
}
