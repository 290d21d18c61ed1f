//! The manual's first steps, as they are written.

use std::fs;
use std::path::Path;

use crate::scene::{Scene, run};

/// The commands answer their own prompts, and go to the lab's node.
const PRELUDE: &str = r#"
set -ex
regatta() {
  case $1 in apply | rollback | destroy) set -- "$@" --yes ;; esac
  "$REGATTA" "$@" --context node
}
kubectl() { command kubectl --context node "$@"; }
"#;

fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

mod node {
    use super::*;

    #[test]
    fn the_first_steps_run_and_print_what_the_page_shows() {
        let scene = Scene::without_namespace("node");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/first-steps.md");
        let page = (fs::read_to_string(path).unwrap())
            .replace("nginx:1.28 → 1.29", "lab/web:1 → 2")
            .replace("nginx:1.28", "lab/web:1")
            .replace("nginx:1.29", "lab/web:2")
            .replace("# fails", "&& exit 9 || [ $? = 1 ]");
        let script: String = blocks(&page, "sh").collect();

        let mut shell = scene.command("sh", "-c");
        shell.arg(format!("{PRELUDE}{script}"));
        let mut ran = run(shell.env("REGATTA", env!("CARGO_BIN_EXE_regatta")), "").succeeds();
        for shown in blocks(&page, "") {
            ran = ran.says(shown.trim_end());
        }
        ran.says("drifted");

        scene.write("regatta.yaml", blocks(&page, "yaml").next().unwrap());
        run(&mut scene.bare("render --offline --label env=prod"), "")
            .succeeds()
            .says("name: web");
    }
}
