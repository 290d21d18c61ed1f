//! Takes two apps across four clusters in waves, and keeps a bad release at the canary.

use std::path::Path;

use anyhow::{Result, ensure};

use super::source::{Edit, Source};
use super::{Terminal, chapter, expect_image};
use crate::lab::{Cluster, Kind, Lab, Layout, images};

const EXAMPLE: &str = "fleet";
const STAGING: &str = "staging";
const CANARY: &str = "eu-1";
const REST: [&str; 2] = ["eu-2", "us-1"];

/// The exit status of a rollout that waits for a person.
const HELD: i32 = 4;

/// Staging has no mailer, so the crash first shows on the canary.
const BAD_RELEASE: [Edit; 2] = [
    ("shop/values.yaml", images::WEB_1, images::WEB_2),
    ("shop/values.yaml", images::BUSY, images::CRASH),
];

pub fn run(regatta: &Path) -> Result<()> {
    let stand_in = |name| Cluster::new(name, Kind::StandIn);
    let canary = Cluster::new(CANARY, Cluster::for_pods().kind);
    let clusters = [stand_in(STAGING), canary]
        .into_iter()
        .chain(REST.map(stand_in));
    let lab = &Lab::start(&Layout::of(clusters.collect::<Vec<_>>()))?;
    let source = Source::copy(EXAMPLE, lab.folder())?;
    let terminal = Terminal { lab, regatta };

    chapter("1. See what a copy of examples/fleet would give each cluster");
    terminal.regatta("plan fleet", 0)?;

    chapter("2. Roll it out. The last wave waits for an approval");
    terminal.regatta("apply fleet --yes", HELD)?;
    terminal.regatta("status fleet", 0)?;
    for context in REST {
        let is_deployed = lab
            .api(context)?
            .has("/apis/apps/v1/namespaces/shop/deployments/web");
        ensure!(!is_deployed, "{context} did not wait for the approval");
    }

    chapter("3. Approve it, and apply again to go on");
    terminal.regatta("approve fleet --wave rest", 0)?;
    terminal.regatta("apply fleet --yes", 0)?;
    terminal.regatta("plan fleet --exit-code", 0)?;
    terminal.regatta("status fleet", 0)?;

    chapter("4. Ship a release that crashes only in production");
    BAD_RELEASE.iter().try_for_each(|edit| source.edit(edit))?;
    terminal.regatta("apply fleet --yes", 1)?;
    expect_image(lab, STAGING, "web", images::WEB_2)?;
    expect_image(lab, CANARY, "mailer", images::CRASH)?;

    chapter("5. It stopped at the canary");
    terminal.regatta("status fleet", 0)?;
    for context in REST {
        expect_image(lab, context, "web", images::WEB_1)?;
        expect_image(lab, context, "mailer", images::BUSY)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::source::rehearse;

    #[test]
    fn every_edit_fits_the_example() {
        rehearse(EXAMPLE, &BAD_RELEASE, &[]);
    }
}
