//! Turns arguments into the releases to work on: those of a project's file, or one app that the
//! command line describes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_core::error::Category;
use regatta_core::ignore::Ignore;
use regatta_core::target::{Access, Hosts, Labels, Target};
use regatta_core::{Error, Result};
use regatta_fleet::{Fleet, Key, Selection, Settings, Sources, blocking, endpoints};
use regatta_kube::Contexts;
use regatta_source::compose::{Files, Options};
use regatta_source::manifests::STANDARD_INPUT;
use regatta_source::project::{Project, Surroundings};
use regatta_source::recipe::{Location, Source};
use regatta_source::single::Single;

use crate::arguments::Release;
use crate::invocation::Invocation;
use crate::{health_rules, terminal, view};

pub struct Subject {
    pub fleet: Fleet,
    pub selection: Selection,
}

/// What a command asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub flags: &'a Release,
    /// `None` if the command can work from the record and no path was given.
    pub path: Option<&'a Path>,
    pub ignore: &'a [Ignore],
    /// No target is asked. The labels describe an imaginary one.
    pub offline: Option<&'a Labels>,
}

/// The kind of target of an app that the command line describes.
enum Ground {
    Cluster,
    /// With the Compose project that was named, or that is in the current folder.
    Hosts(Option<Files>),
}

impl<'a> Wanted<'a> {
    pub fn new(flags: &'a Release, path: Option<&'a Path>) -> Self {
        Self {
            flags,
            path,
            ignore: &[],
            offline: None,
        }
    }

    /// Flags that say where an app is make the file in the current folder beside the point.
    fn file(&self) -> Option<PathBuf> {
        let Release {
            context,
            namespace,
            docker,
            ..
        } = self.flags;
        let is_placed = !context.is_empty() || namespace.is_some() || !docker.host.is_empty();
        match self.path {
            Some(path) => Project::find(path),
            None if is_placed => None,
            None if self.flags.app.is_empty() => Project::find(Path::new(".")),
            None => Project::file_in(Path::new(".")),
        }
    }

    fn ground(&self) -> Result<Ground> {
        let (names_hosts, names_cluster) = (
            !self.flags.docker.host.is_empty(),
            self.flags.names_cluster(),
        );
        match (self.path, Files::find(self.path.unwrap_or(Path::new(".")))) {
            (Some(_), Some(_)) if names_cluster => Err(Error::usage(
                "this is a Compose project, which runs on Docker hosts",
            )
            .hint("leave out -n, --context and --kubeconfig, or name the folder of the manifests")),
            (Some(path), None) if names_hosts => {
                let error = Error::usage(format!("there is no Compose file at {}", path.display()));
                Err(error.hint("--host needs a Compose file, or a folder with a compose.yaml"))
            }
            (Some(_), None) => Ok(Ground::Cluster),
            (None, _) if names_cluster => Ok(Ground::Cluster),
            (None, None) if !names_hosts && Contexts::are_configured() => Ok(Ground::Cluster),
            (_, files) => Ok(Ground::Hosts(files)),
        }
    }
}

impl Subject {
    /// The release, if there is only one.
    pub fn sole(&self) -> Option<Key> {
        match self.selection.keys(&self.fleet.project)[..] {
            [key] => Some(key),
            _ => None,
        }
    }

    async fn has_record(&self) -> bool {
        let records = self
            .fleet
            .records(&self.selection.keys(&self.fleet.project))
            .await;
        records.iter().any(|it| !matches!(it.record, Ok(None)))
    }
}

impl Invocation {
    /// With `--app` alone the kind of target is a guess, so the other kind is looked at too. A
    /// command that `changes` does not follow it there: a repeated `destroy` would go on to a namesake.
    pub async fn subject(&self, wanted: Wanted<'_>, changes: bool) -> Result<Subject> {
        self.unless_stopped(self.find(wanted, changes)).await
    }

    async fn find(&self, wanted: Wanted<'_>, changes: bool) -> Result<Subject> {
        if let Some(file) = wanted.file() {
            return self.project(file, wanted).await;
        }
        let (ground, flags) = (wanted.ground()?, wanted.flags);
        let (other, flag) = match ground {
            Ground::Cluster => (Ground::Hosts(None), "--host URL"),
            Ground::Hosts(_) => (Ground::Cluster, "--context NAME"),
        };
        let likely = self.single(ground, wanted).await;
        let is_a_guess = wanted.path.is_none()
            && !flags.app.is_empty()
            && !flags.names_cluster()
            && flags.docker.host.is_empty();
        let is_there = async |subject: &Result<Subject>| match subject {
            Ok(subject) => subject.has_record().await,
            Err(error) => error.is(Category::Usage),
        };
        if !is_a_guess || is_there(&likely).await {
            return likely;
        }
        let address = self.address();
        let found = match self.single(other, wanted).await {
            Ok(elsewhere) => {
                let keys = elsewhere.selection.keys(&elsewhere.fleet.project);
                let mut records = elsewhere.fleet.records(&keys).await.into_iter();
                let found = records.find(|it| matches!(it.record, Ok(Some(_))));
                found.map(|it| (elsewhere, it.address))
            }
            Err(_) => None,
        };
        match found {
            Some((_, address)) if changes => {
                let message = format!("the release {} is {}", address.app, address.whereabouts());
                Err(Error::usage(message).hint(format!("pass {flag} to say that it is meant")))
            }
            Some((elsewhere, _)) => Ok(elsewhere),
            None => {
                if let Some(address) = address {
                    self.remember(address);
                }
                likely
            }
        }
    }

    async fn project(&self, file: PathBuf, wanted: Wanted<'_>) -> Result<Subject> {
        let flags = wanted.flags;
        let given = [
            ("-n", flags.namespace.is_some()),
            ("--host", !flags.docker.host.is_empty()),
            ("--values", !flags.inputs.values.is_empty()),
            ("--set", !flags.inputs.set.is_empty()),
            ("--domain", flags.docker.domain.is_some()),
            ("--profile", !flags.docker.profile.is_empty()),
            ("--env-file", !flags.docker.env_file.is_empty()),
            ("--health-rules", flags.health_rules.is_some()),
        ];
        let out_of_place = |flag: &str| {
            let used = if file.exists() {
                file.display().to_string()
            } else {
                "a fleet.yaml in a subfolder".to_owned()
            };
            Error::usage(format!(
                "{flag} is for an app without a file, and {used} is used here"
            ))
            .hint("say it in the file; --app and --target pick from it, and --var fills it in")
        };
        if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
            return Err(out_of_place(flag));
        }
        let mut around = match wanted.offline {
            Some(labels) => Surroundings::Offline(Some(labels.clone()).filter(|it| !it.is_empty())),
            None => surroundings(flags.kubeconfig.as_deref())?,
        };
        // A file that has no targets takes its one cluster from the command line.
        let mut asked = None;
        if let Surroundings::Contexts { current, .. } = &mut around
            && !flags.context.is_empty()
        {
            let names = Contexts::load(flags.kubeconfig.as_deref())?.matching(&flags.context)?;
            *current = names.first().cloned();
            asked = Some(names.into_iter().map(Access::Cluster).collect::<Vec<_>>());
        }
        let path = file.clone();
        let project = blocking(move || Project::read(&path, &around)).await?;
        if asked.is_some_and(|asked| !asked.iter().eq(project.targets.iter().map(|it| &it.access)))
        {
            return Err(out_of_place("--context"));
        }
        project
            .notes
            .iter()
            .for_each(|note| terminal::say(&view::note(note)));
        self.assemble(project, &flags.app, Arc::default(), wanted, false)
    }

    async fn single(&self, ground: Ground, wanted: Wanted<'_>) -> Result<Subject> {
        let Wanted { flags, path, .. } = wanted;
        if path == Some(Path::new(STANDARD_INPUT)) {
            self.note_input_is_source();
        }
        let sources = Arc::<Sources>::default();
        let (name, source, targets) = match ground {
            Ground::Cluster => {
                let source = path.map(Source::detect).transpose()?;
                (self.app(flags).await?, source, clusters(wanted)?)
            }
            Ground::Hosts(files) => {
                let (name, source, target) = self.on_hosts(files, &sources, wanted).await?;
                (name, source, vec![target])
            }
        };
        let location = Location {
            release_name: name.clone(),
            namespace: flags.namespace.clone(),
        };
        let is_sourceless = source.is_none();
        let single = Single::new(source, location, &flags.inputs.values, &flags.inputs.set)?;
        let mut project = single.project(name, targets);
        project.health = health_rules::read(flags.health_rules.as_deref())?;
        self.assemble(project, &[], sources, wanted, is_sourceless)
    }

    /// Asks for a name if the project has none.
    async fn on_hosts(
        &self,
        files: Option<Files>,
        sources: &Sources,
        wanted: Wanted<'_>,
    ) -> Result<(String, Option<Source>, Target)> {
        let (flags, docker) = (wanted.flags, &wanted.flags.docker);
        if !wanted.ignore.is_empty() {
            return Err(Error::usage("--ignore is for Kubernetes objects")
                .hint("leave it out for a Compose file"));
        }
        let hosts = Hosts {
            urls: docker.host.clone(),
            domain: docker.domain.clone(),
            proxy_image: None,
        };
        let mut options = Options {
            profiles: docker.profile.clone(),
            env_files: docker.env_file.clone(),
            ..Options::default()
        };
        // With --app and no path, only the record is meant.
        let files = files.filter(|_| wanted.path.is_some() || flags.app.is_empty());
        let written = match files.as_ref().filter(|_| flags.app.is_empty()) {
            Some(files) => sources.compose(files, &options, &hosts).await?,
            None => None,
        };
        let name = match written {
            Some(project) => project.name.clone(),
            None => options.app.insert(self.app(flags).await?).clone(),
        };
        let target = match wanted.offline {
            Some(_) => "offline".to_owned(),
            None => regatta_docker::Release::address_of(&name, &endpoints(&hosts).await?).target,
        };
        let source = files.map(|files| Source::Compose(files, options));
        Ok((name, source, Target::new(target, Access::Hosts(hosts))))
    }

    fn assemble(
        &self,
        project: Project,
        apps: &[String],
        sources: Arc<Sources>,
        Wanted { flags, ignore, .. }: Wanted<'_>,
        is_sourceless: bool,
    ) -> Result<Subject> {
        let settings = Settings {
            kubeconfig: flags.kubeconfig.clone(),
            people: flags.people.clone(),
            vars: flags.inputs.var.iter().cloned().collect(),
            ignore: ignore.to_vec(),
            is_sourceless,
            namespace_is_implied: flags.namespace_is_implied,
            pull: flags.docker.pull,
            allow_swarm: flags.docker.allow_swarm,
            forget_hosts: flags.docker.forget_host.clone(),
            proxy_image: flags.docker.proxy_image.clone(),
            ..abilities()
        };
        project.check_vars(&settings.vars)?;
        let selection = Selection::new(&project, apps, &flags.target)?;
        let fleet = Fleet::new(project, sources, settings, self.caller());
        if fleet.is_one_release() {
            self.remember(fleet.address(Key { target: 0, app: 0 }));
        }
        Ok(Subject { fleet, selection })
    }
}

/// What every fleet of this program is given, whatever the command.
pub fn abilities() -> Settings {
    Settings {
        steps: Some(Arc::new(regatta_workflow::Waves)),
        ..Settings::default()
    }
}

pub fn surroundings(kubeconfig: Option<&Path>) -> Result<Surroundings> {
    let contexts = Contexts::load(kubeconfig)?;
    let (names, current) = (contexts.names(), contexts.current());
    Ok(Surroundings::Contexts { names, current })
}

fn clusters(Wanted { flags, offline, .. }: Wanted<'_>) -> Result<Vec<Target>> {
    if offline.is_some() {
        return Ok(vec![Target::new("offline", Access::Imaginary)]);
    }
    let contexts = Contexts::load(flags.kubeconfig.as_deref())?;
    let names = match &flags.preferred_context {
        Some(name) if flags.context.is_empty() && contexts.names().contains(name) => {
            vec![name.clone()]
        }
        _ => contexts.matching(&flags.context)?,
    };
    let target = |name: String| Target::new(name.clone(), Access::Cluster(name));
    Ok(names.into_iter().map(target).collect())
}
