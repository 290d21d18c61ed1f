//! Opens one HTTP connection to an engine: a socket, TLS, or the user's own ssh.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::Body;
use crate::endpoint::Route;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Between two signs of life that a silent connection is asked for.
const PROBES: Duration = Duration::from_secs(10);

pub struct Connection {
    pub sender: SendRequest<Body>,
    ssh: Option<Child>,
}

impl Connection {
    pub async fn open(route: &Route) -> io::Result<Self> {
        match route {
            Route::Socket(path) => Self::over(UnixStream::connect(path).await?, None).await,
            Route::Tcp {
                host,
                port,
                certificates,
            } => {
                let tls = certificates.as_deref().map(connector).transpose()?;
                let connect = async {
                    let tcp = tcp(host, *port).await?;
                    let Some(tls) = tls else {
                        return Self::over(tcp, None).await;
                    };
                    let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                    Self::over(tls.connect(name, tcp).await?, None).await
                };
                timeout(CONNECT_TIMEOUT, connect)
                    .await
                    .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            }
            Route::Ssh {
                user,
                host,
                port,
                socket,
            } => {
                let mut child = ssh(user.as_deref(), host, *port, socket.as_deref())
                    .spawn()
                    .map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
                let (output, input) = child
                    .stdout
                    .take()
                    .zip(child.stdin.take())
                    .ok_or(io::ErrorKind::BrokenPipe)?;
                Self::over(tokio::io::join(output, input), Some(child)).await
            }
        }
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        ssh: Option<Child>,
    ) -> io::Result<Self> {
        let (sender, connection) = handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self { sender, ssh })
    }

    /// Why the connection broke. What ssh said is more to the point than a closed pipe.
    pub async fn last_words(self, error: &hyper::Error) -> String {
        let mut said = String::new();
        if let Some(mut child) = self.ssh
            && let Some(mut errors) = child.stderr.take()
        {
            drop(timeout(Duration::from_secs(1), errors.read_to_string(&mut said)).await);
        }
        let last = said.lines().map(str::trim).rfind(|line| !line.is_empty());
        last.map_or_else(|| regatta_core::error::root_cause(error), str::to_owned)
    }
}

async fn tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let tcp = TcpStream::connect((host, port)).await?;
    tcp.set_nodelay(true)?;
    // Without this, a host that went away during a long request would be waited for without end.
    let probes = TcpKeepalive::new().with_time(PROBES).with_interval(PROBES);
    SockRef::from(&tcp).set_tcp_keepalive(&probes)?;
    Ok(tcp)
}

fn ssh(user: Option<&str>, host: &str, port: Option<u16>, socket: Option<&str>) -> Command {
    // A terminal signals every process of the job, and a run that is stopped needs its connections
    // to finish. A process group of its own would keep ssh from asking for a passphrase.
    let mut ssh = Command::new("sh");
    ssh.args(["-c", r#"trap '' INT HUP TERM; exec ssh "$@""#, "sh", "-T"]);
    // Without these, a host that went away would be waited for without end.
    ssh.args(["-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=10"]);
    if let Some(user) = user {
        ssh.args(["-l", user]);
    }
    if let Some(port) = port {
        ssh.args(["-p", &port.to_string()]);
    }
    ssh.args(["--", host, "docker"])
        .args(socket.map(|path| format!("--host=unix://{path}")))
        .args(["system", "dial-stdio"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    ssh
}

#[expect(
    deprecated,
    reason = "the provider with post-quantum key exchange needs a large C library"
)]
fn connector(folder: &Path) -> io::Result<TlsConnector> {
    let unreadable = |error| {
        io::Error::other(format!(
            "tcp:// uses TLS, with ca.pem, cert.pem and key.pem \
             from DOCKER_CERT_PATH ({}): {error}",
            folder.display()
        ))
    };
    let certificates = |name: &str| {
        CertificateDer::pem_file_iter(folder.join(name))?.collect::<Result<Vec<_>, _>>()
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates("ca.pem").map_err(unreadable)?);
    let config = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots);
    let config = if folder.join("cert.pem").exists() {
        let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).map_err(unreadable)?;
        config.with_client_auth_cert(certificates("cert.pem").map_err(unreadable)?, key)
    } else {
        Ok(config.with_no_client_auth())
    };
    Ok(Arc::new(config.map_err(io::Error::other)?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_host_is_probed() {
        let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = host.local_addr().unwrap().port();
        let connection = tcp("127.0.0.1", port).await.unwrap();
        assert!(SockRef::from(&connection).keepalive().unwrap());
    }
}
