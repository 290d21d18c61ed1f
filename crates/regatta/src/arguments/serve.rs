//! The flags of `regatta serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use regatta_core::names::dns_label;
use regatta_core::span::Span;
use regatta_kube::PEOPLE;

use super::groups::pair;

#[derive(Args)]
pub struct Serve {
    /// The folder or the repository with regatta.yaml
    #[arg(value_name = "PATH | GIT_URL", default_value = ".")]
    pub location: String,
    /// The address of the web page and the API
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7470")]
    pub listen: SocketAddr,
    /// How often to look for a change of the source
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    pub interval: Span,
    /// The branch to follow [default: the repository's]
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// Follow the highest version among the tags that match
    #[arg(long, value_name = "GLOB", conflicts_with = "branch")]
    pub tag: Option<String>,
    /// The folder of regatta.yaml within the source
    #[arg(long, value_name = "FOLDER")]
    pub path: Option<PathBuf>,
    /// Gives ${{ vars.KEY }} in regatta.yaml
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub var: Vec<(String, String)>,
    /// Let the source read the environment variables that match
    #[arg(long, value_name = "GLOB")]
    pub allow_env: Vec<String>,
    /// For checkouts and tokens [default: a folder in ~/.local/state/regatta]
    #[arg(long, value_name = "FOLDER")]
    pub state_dir: Option<PathBuf>,
    /// Split the targets with other replicas, by Leases in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = dns_label)]
    pub replicas_namespace: Option<String>,
    /// Serve only this target, which is the cluster that the server runs in
    #[arg(long, value_name = "NAME", conflicts_with = "replicas_namespace")]
    pub as_target: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The field managers that stand for people, whose edits are drift
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',', env = "REGATTA_PEOPLE", default_values = PEOPLE)]
    pub people: Vec<String>,
}
