//! Takes a Compose file through a first release, an update and a bad release, under traffic.

use std::path::Path;

use anyhow::{Result, ensure};

use super::source::{Edit, Source};
use super::{Terminal, chapter};
use crate::lab::{Host, Lab, Layout, images};
use crate::traffic::{Requests, Site, Traffic};

const EXAMPLE: &str = "storefront";
const APP: &str = "--app storefront --host $DOCKER_HOST";

const UPDATE: [Edit; 2] = [
    ("compose.yaml", images::WEB_1, images::WEB_2),
    ("compose.yaml", "LOG_LEVEL: debug", "LOG_LEVEL: info"),
];
const BAD_UPDATE: Edit = ("compose.yaml", images::WEB_2, images::CRASH);

pub fn run(regatta: &Path) -> Result<()> {
    let lab = &Lab::start(&Layout::of([]).with_hosts(1))?;
    let terminal = Terminal { lab, regatta };
    let source = Source::copy(EXAMPLE, lab.folder())?;
    let release = format!("{EXAMPLE} {APP} --proxy-image {}", images::PROXY);
    let apply = format!("apply {release} --yes");

    let sites = [Site {
        address: (Host::FIRST.address(), 80).into(),
        name: "shop.test".into(),
    }];
    let traffic = Traffic {
        sites: &sites,
        requests: Requests::Quick,
        per_second: 20,
    };
    let apply_under_traffic = |expected| {
        let ((), tally) = traffic.during(|| terminal.regatta(&apply, expected))?;
        println!("\nRequests to http://shop.test that were lost meanwhile: {tally}.");
        ensure!(tally.lost() == 0, "requests were lost: {:?}", tally.losses);
        sites[0].await_image(images::WEB_2)
    };

    chapter("Docker 1. Deploy a copy of examples/storefront, a Compose file");
    terminal.regatta(&apply, 0)?;
    sites[0].await_image(images::WEB_1)?;

    chapter("Docker 2. Change it, and see what would happen");
    UPDATE.iter().try_for_each(|edit| source.edit(edit))?;
    terminal.regatta(&format!("plan {release}"), 0)?;

    chapter("Docker 3. Apply the change while requests keep coming");
    apply_under_traffic(0)?;
    terminal.regatta(&format!("plan {release} --exit-code"), 0)?;

    chapter("Docker 4. Ship a release that crashes. The old container keeps serving");
    source.edit(&BAD_UPDATE)?;
    apply_under_traffic(1)?;
    terminal.regatta(&format!("history {APP}"), 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::source::rehearse;

    #[test]
    fn every_edit_fits_the_example() {
        rehearse(EXAMPLE, UPDATE.iter().chain([&BAD_UPDATE]), &[]);
    }
}
