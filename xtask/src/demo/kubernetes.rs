//! Takes manifests through a first release, an update and a bad release.

use std::path::Path;

use anyhow::Result;

use super::source::{Edit, Source};
use super::{Terminal, chapter, expect_image};
use crate::lab::{Cluster, Kind, Lab, Layout, images};

const EXAMPLE: &str = "shop";
const APP: &str = "--app shop -n shop";

const UPDATE: [Edit; 4] = [
    ("web.yaml", images::WEB_1, images::WEB_2),
    ("web.yaml", "replicas: 2", "replicas: 3"),
    ("web.yaml", "value: debug", "value: info"),
    ("settings.yaml", "example-only", "still-an-example"),
];
const RETIRED: &str = "old-flags.yaml";
const BAD_UPDATE: Edit = ("web.yaml", images::WEB_2, images::CRASH);

pub fn run(regatta: &Path) -> Result<()> {
    let cluster = Cluster::for_pods();
    let (context, kind) = (cluster.name.clone(), cluster.kind);
    let lab = &Lab::start(&Layout::of([cluster]))?;
    if kind == Kind::StandIn {
        println!(
            "A real node needs root, so this demo uses a stand-in. The API server and the \
             controllers are real, but no container runs: the stand-in only reports on pods."
        );
    }
    let source = Source::copy(EXAMPLE, lab.folder())?;
    let terminal = Terminal { lab, regatta };

    chapter("1. Deploy a copy of examples/shop");
    terminal.regatta(&format!("apply shop {APP} --yes"), 0)?;

    chapter("2. Change it, and see what would happen");
    UPDATE.iter().try_for_each(|edit| source.edit(edit))?;
    source.remove(RETIRED)?;
    terminal.regatta(&format!("plan shop {APP}"), 0)?;

    chapter("3. Apply the change. A second plan is empty");
    terminal.regatta(&format!("apply shop {APP} --yes"), 0)?;
    terminal.regatta(&format!("plan shop {APP} --exit-code"), 0)?;
    terminal.regatta(&format!("history {APP}"), 0)?;

    chapter("4. Ship a release that crashes");
    source.edit(&BAD_UPDATE)?;
    terminal.regatta(&format!("apply shop {APP} --yes --on-failure rollback"), 1)?;
    expect_image(lab, &context, "web", images::WEB_2)?;

    chapter("5. The last healthy release is back");
    terminal.regatta(&format!("history {APP}"), 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::source::rehearse;

    #[test]
    fn every_edit_fits_the_example() {
        rehearse(EXAMPLE, UPDATE.iter().chain([&BAD_UPDATE]), &[RETIRED]);
    }
}
