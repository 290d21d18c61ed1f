//! Takes the example through a first release, an update and a bad release, in a fresh lab.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::{Cluster, Kind, Lab, Layout, images};
use crate::{cargo, process};

const APP: &str = "--app shop -n shop";

/// The file, a text in it, and what that becomes.
type Edit = (&'static str, &'static str, &'static str);

const UPDATE: [Edit; 4] = [
    ("web.yaml", images::WEB_1, images::WEB_2),
    ("web.yaml", "replicas: 2", "replicas: 3"),
    ("web.yaml", "value: debug", "value: info"),
    ("settings.yaml", "example-only", "still-an-example"),
];
const RETIRED: &str = "old-flags.yaml";
const BAD_UPDATE: Edit = ("web.yaml", images::WEB_2, images::CRASH);

pub fn run() -> Result<()> {
    let regatta = cargo::build_regatta("dev")?;
    let cluster = Cluster::for_pods();
    let (context, kind) = (cluster.name.clone(), cluster.kind);
    let lab = Lab::start(&Layout::of([cluster]))?;
    if kind == Kind::StandIn {
        println!(
            "A real node needs root, so this demo uses a stand-in. The API server and the \
             controllers are real, but no container runs: the stand-in only reports on pods."
        );
    }
    let source = Source::copy_into(lab.folder())?;
    let regatta = |words: &str, expected: i32| {
        let mut command = Command::new(&regatta);
        command.args(words.split(' ')).current_dir(lab.folder());
        println!("\n{}", bold(&format!("$ regatta {words}")));
        let status = process::status(lab.configure(&mut command))?;
        ensure!(
            status.code() == Some(expected),
            "`regatta {words}` should have exited with {expected} ({status})"
        );
        Ok(())
    };

    chapter("1. Deploy a copy of examples/shop");
    regatta(&format!("apply shop {APP} --yes"), 0)?;

    chapter("2. Change it, and see what would happen");
    UPDATE.iter().try_for_each(|edit| source.edit(edit))?;
    source.remove(RETIRED)?;
    regatta(&format!("plan shop {APP}"), 0)?;

    chapter("3. Apply the change. A second plan is empty");
    regatta(&format!("apply shop {APP} --yes"), 0)?;
    regatta(&format!("plan shop {APP} --exit-code"), 0)?;
    regatta(&format!("history {APP}"), 0)?;

    chapter("4. Ship a release that crashes");
    source.edit(&BAD_UPDATE)?;
    regatta(&format!("apply shop {APP} --yes --on-failure rollback"), 1)?;
    let web = lab
        .api(&context)?
        .get("/apis/apps/v1/namespaces/shop/deployments/web")?;
    let image = &web["spec"]["template"]["spec"]["containers"][0]["image"];
    ensure!(
        image == images::WEB_2,
        "the bad release was not rolled back: the image is {image}"
    );

    chapter("5. The last healthy release is back");
    regatta(&format!("history {APP}"), 0)?;

    println!("\nThat is the demo. `cargo xtask lab` opens a shell beside clusters to try more on.");
    Ok(())
}

/// A copy of the example, so that the checkout stays as it is.
struct Source(PathBuf);

impl Source {
    fn copy_into(folder: &Path) -> Result<Self> {
        let copy = folder.join("shop");
        fs::create_dir(&copy)?;
        for file in fs::read_dir(cargo::workspace().join("examples/shop"))? {
            let file = file?;
            fs::write(copy.join(file.file_name()), fs::read(file.path())?)?;
        }
        Ok(Self(copy))
    }

    fn edit(&self, (file, old, new): &Edit) -> Result<()> {
        let path = self.0.join(file);
        let text = fs::read_to_string(&path)?;
        ensure!(
            text.contains(old),
            "examples/shop/{file} does not hold `{old}`"
        );
        println!("edit shop/{file}: {old} → {new}");
        Ok(fs::write(path, text.replace(old, new))?)
    }

    fn remove(&self, file: &str) -> Result<()> {
        println!("remove shop/{file}");
        Ok(fs::remove_file(self.0.join(file))?)
    }
}

fn chapter(title: &str) {
    let rule = "─".repeat(title.len());
    println!("\n\n{}\n{rule}", bold(title));
}

fn bold(text: &str) -> String {
    if io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        format!("\x1b[1m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_edit_fits_the_example() {
        let folder = tempfile::tempdir().unwrap();
        let source = Source::copy_into(folder.path()).unwrap();
        for edit in UPDATE.iter().chain([&BAD_UPDATE]) {
            source.edit(edit).unwrap();
        }
        source.remove(RETIRED).unwrap();
    }
}
