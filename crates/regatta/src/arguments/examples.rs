//! What `--help` shows below the flags. The manual pages and the reference repeat it.
//!
//! A line is at most 80 columns wide, since clap would wrap a longer one where no shell does.

pub const REGATTA: &str = "\
Examples:
  # Show what would change, then change it and wait until it is healthy
  regatta plan ./deploy --app shop
  regatta apply ./deploy --app shop

  # Show health and drift, and go back to the previous good revision
  regatta status --app shop
  regatta rollback --app shop

  # Write a regatta.yaml, for many apps and targets
  regatta init

Exit status:
  0  done
  1  failed
  2  wrong usage
  3  changes pending, with plan --exit-code
  4  held, waiting for a person or a schedule";

pub const PLAN: &str = "\
Examples:
  # Every app of the regatta.yaml here, on all of its targets
  regatta plan

  # Manifests, a Kustomize folder or a chart, on the current context
  regatta plan ./deploy --app shop

  # Save the plan, for a later apply that may do nothing else
  regatta plan --var tag=1.5.0 --out plan.json

  # Write it as a comment for a pull request
  regatta plan -o markdown > plan.md";

pub const APPLY: &str = "\
Examples:
  # Roll out the regatta.yaml here; run it again to continue
  regatta apply

  # A chart, on every context that matches
  regatta apply ./chart --app shop --values prod.yaml --context 'prod-*'

  # A Compose project, on a server
  regatta apply compose.yaml --app shop --host ssh://deploy@box-1

  # In CI: run a saved plan, and go back if it does not become healthy
  regatta apply plan.json --yes --on-failure rollback";

pub const STATUS: &str = "\
Examples:
  # Apps by targets, and what holds a rollout up
  regatta status

  # Follow one release, without its source
  regatta status --app shop -n shop --watch

  # For a script
  regatta status --target env=prod -o json";

pub const RENDER: &str = "\
Examples:
  # What one target of regatta.yaml gets
  regatta render --app shop --target eu-1

  # A chart, with no cluster
  regatta render ./chart --app shop --offline

  # What a target with these labels would get
  regatta render --offline --label env=prod --label region=eu";

pub const HISTORY: &str = "\
Examples:
  # The history of an app
  regatta history --app shop

  # Its revisions on one target of regatta.yaml
  regatta history --app shop --target eu-1";

pub const ROLLBACK: &str = "\
Examples:
  # To the previous good revision
  regatta rollback --app shop

  # See what going back to revision 7 would do
  regatta rollback --app shop --to 7 --dry-run

  # Every target to a version that `regatta history` lists
  regatta rollback --app shop --to 5e5115c5";

pub const DESTROY: &str = "\
Examples:
  # One release
  regatta destroy --app shop -n shop

  # Also a claim that would be kept
  regatta destroy --app shop -n shop --delete-kept PersistentVolumeClaim/data

  # Every app of regatta.yaml on one target
  regatta destroy --all --target staging";

pub const HEALTH: &str = "\
Examples:
  # Live objects, from kubectl
  kubectl get deployments -o yaml | regatta health -f -

  # Try a rule on a saved custom resource
  regatta health -f database.yaml --health-rules rules.yaml";

pub const RUN: &str = "\
Examples:
  # Preview the workflow migrate, ask, and run it
  regatta run migrate --var to=42

  # Only the preview
  regatta run migrate --var to=42 --dry-run";

pub const RUNS: &str = "\
Examples:
  # The runs of every workflow
  regatta runs

  # The steps of one run
  regatta runs migrate/3";

pub const END: &str = "\
Examples:
  # Give up the last run of the workflow migrate
  regatta end migrate";

pub const APPROVE: &str = "\
Examples:
  # The wave that the rollout has come to
  regatta approve --app shop

  # A later wave, ahead of time, for exactly this version
  regatta approve --app shop --wave prod --version 5e5115c5

  # The steps that wait in a run
  regatta approve --run migrate";

pub const PAUSE: &str = "\
Examples:
  # Every app on one target
  regatta pause --target eu-1 --reason 'sale until Monday'

  # One app everywhere
  regatta pause --app shop

  # A run, once the steps at work have finished
  regatta pause --run migrate";

pub const RESUME: &str = "\
Examples:
  # Lift the pause of a target
  regatta resume --target eu-1

  # Continue a run at its unfinished steps
  regatta resume --run migrate";

pub const SERVE: &str = "\
Examples:
  # Follow the folder here
  regatta serve

  # Follow a branch, and let it read some environment variables
  regatta serve git@example.com:acme/fleet.git --branch main --allow-env 'DB_*'

Environment:
  REGATTA_TOKEN           The token that may act
                          [default: made at the first start]
  REGATTA_READ_TOKEN      The token that may only look
                          [default: made at the first start]
  REGATTA_WEBHOOK_SECRET  Turns on /webhook, for pushes that are signed with it
  REGATTA_NOTIFY_URL      Gets a message when a rollout ends, fails or waits
  REGATTA_LOCAL_HOSTS     Globs of the Docker hosts on this machine that the
                          source may name";

pub const INIT: &str = "\
Examples:
  # From the sources in this folder
  regatta init

  # From those in another, with the contexts of another kubeconfig
  regatta init ./deploy --kubeconfig ~/.kube/fleet";

pub const SCHEMA: &str = "\
Examples:
  # Save it, for completion in an editor
  regatta schema > regatta.schema.json";

pub const COMPLETIONS: &str = "\
Examples:
  # For Bash, with bash-completion
  regatta completions bash > ~/.local/share/bash-completion/completions/regatta

  # For Zsh, with ~/.zfunc on fpath
  regatta completions zsh > ~/.zfunc/_regatta

  # For fish
  regatta completions fish > ~/.config/fish/completions/regatta.fish";

pub const MANUAL: &str = "\
Examples:
  # Install the pages for yourself, and read one
  regatta manual ~/.local/share/man/man1
  man regatta-apply";

/// A part of such a text, like `Examples:` and what is indented below it.
pub struct Section {
    pub heading: String,
    /// Without the indentation.
    pub lines: Vec<String>,
}

pub fn sections(command: &clap::Command) -> Vec<Section> {
    let text = command.get_after_help().map(ToString::to_string);
    let mut sections: Vec<Section> = Vec::new();
    for line in text.iter().flat_map(|text| text.lines()) {
        let indented = line.strip_prefix("  ").or(line.is_empty().then_some(""));
        match (indented, sections.last_mut()) {
            (Some(line), Some(section)) => section.lines.push(line.to_owned()),
            _ => sections.push(Section {
                heading: line.trim_end_matches(':').to_owned(),
                lines: Vec::new(),
            }),
        }
    }
    for section in &mut sections {
        section.lines.pop_if(|line| line.is_empty());
    }
    sections
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::arguments::Cli;

    /// The words of each call of `regatta` in the command's examples.
    fn calls(command: &clap::Command) -> Vec<Vec<String>> {
        let examples = sections(command).into_iter();
        let lines = examples.filter(|it| it.heading == "Examples");
        let mut calls = Vec::new();
        for line in lines.flat_map(|it| it.lines) {
            let words = shlex::split(&line).unwrap_or_else(|| panic!("bad quotes: {line}"));
            let parts = words.split(|word| word == "|" || word == ">");
            let ours = parts.filter(|it| it.first().is_some_and(|first| first == "regatta"));
            calls.extend(ours.map(<[String]>::to_vec));
        }
        calls
    }

    #[test]
    fn every_command_has_an_example_of_itself() {
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            assert!(calls(command).iter().any(|it| it[1] == name), "{name}");
        }
    }

    #[test]
    fn every_example_parses() {
        let cli = Cli::command();
        for call in cli.get_subcommands().chain([&cli]).flat_map(calls) {
            if let Err(error) = Cli::try_parse_from(&call) {
                panic!("{}\n{error}", call.join(" "));
            }
        }
    }

    #[test]
    fn help_fits_80_columns_with_no_example_wrapped() {
        let mut cli = Cli::command();
        cli.build();
        for command in cli.get_subcommands().chain([&cli]) {
            let mut command = command.clone();
            let below = command.get_after_help().cloned().unwrap_or_default();
            for text in [command.render_help(), command.render_long_help(), below] {
                for line in text.to_string().lines() {
                    assert!(line.chars().count() <= 80, "too wide: {line}");
                }
            }
        }
    }
}
