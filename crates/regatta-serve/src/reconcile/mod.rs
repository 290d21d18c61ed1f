//! The loop that keeps the fleet in step with its source.
//!
//! It never waits itself. Watches, readings and jobs run beside it and post events; after each batch
//! of those it judges the apps that they touched, starts what is due, and publishes the board.

mod backoff;
mod dispatch;
mod job;
mod loading;
mod lookouts;
mod publish;
mod requests;
mod results;
mod stage;
mod stance;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use regatta_core::plan::Address;
use regatta_core::target::Access;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use regatta_fleet::{Assessed, Caller};
use regatta_kube::{Cluster, Contexts};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval};

use self::dispatch::Dispatcher;
use self::job::Finding;
use self::loading::Edition;
use self::lookouts::Lookouts;
use self::stage::Stage;
use crate::Options;
use crate::board::{Board, Trouble};
use crate::desk::{Reply, Request};
use crate::log::Log;
use crate::notify::{News, Notifier, Outcome};
use crate::origin::Origin;
use crate::replicas::Share;

/// Windows open, soaks end and waits run out by this beat.
const TICK: Duration = Duration::from_millis(500);

pub enum Event {
    /// `None` if the source has not changed.
    Looked(Result<Option<Edition>, Trouble>),
    /// On this target, the release whose record has this name and namespace, or any.
    Stirred(String, Option<(String, String)>),
    Lost(String, Error),
    Read {
        number: u64,
        target: usize,
        releases: Vec<Assessed>,
    },
    Done(u64, Result<Vec<Finding>>),
    Leftovers(Vec<Address>),
    /// The targets that this replica serves now.
    Shared(BTreeSet<String>),
    Asked(Request, Reply),
    Tick,
}

#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Event>);

pub struct Reconciler {
    options: Rc<Options>,
    caller: Caller,
    stop: CancellationToken,
    mailbox: Mailbox,
    events: mpsc::UnboundedReceiver<Event>,
    /// Has the source looked at now.
    hurry: Rc<Notify>,
    share: Share,
    held: BTreeSet<String>,
    dispatcher: Dispatcher,
    lookouts: Lookouts,
    /// The project's file has changed since leftovers were last looked for.
    may_have_leftovers: bool,
    notifier: Notifier,
    board: Board,
    publisher: watch::Sender<Arc<Board>>,
}

impl Mailbox {
    /// Once the loop has ended, nobody is left to tell.
    fn post(&self, event: Event) {
        drop(self.0.send(event));
    }
}

impl Reconciler {
    pub fn new(
        options: Options,
        publisher: watch::Sender<Arc<Board>>,
        notifier: Notifier,
        stop: CancellationToken,
    ) -> Self {
        let (mailbox, events) = mpsc::unbounded_channel();
        Self {
            caller: Caller {
                actor: options.actor.clone(),
                listener: Arc::new(Log),
                cancel: stop.clone(),
            },
            options: Rc::new(options),
            stop,
            mailbox: Mailbox(mailbox),
            events,
            hurry: Rc::default(),
            share: Share::alone(),
            held: BTreeSet::new(),
            dispatcher: Dispatcher::default(),
            lookouts: Lookouts::default(),
            may_have_leftovers: false,
            notifier,
            board: Board::default(),
            publisher,
        }
    }

    pub async fn run(
        mut self,
        origin: Origin,
        mut requests: mpsc::Receiver<(Request, Reply)>,
    ) -> Result<()> {
        self.board.source.location = origin.location();
        let (options, caller, hurry) = (
            Rc::clone(&self.options),
            self.caller.clone(),
            Rc::clone(&self.hurry),
        );
        spawn_local(Box::pin(loading::follow(
            origin,
            options,
            caller,
            hurry,
            self.mailbox.clone(),
        )));
        let (mut stage, mut ticks) = (None, interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.stop.is_cancelled() {
            let mut next = tokio::select! {
                event = self.events.recv() => event,
                Some((request, reply)) = requests.recv() => Some(Event::Asked(request, reply)),
                _ = ticks.tick() => Some(Event::Tick),
                () = self.stop.cancelled() => None,
            };
            while let Some(event) = next {
                if let (Event::Looked(Ok(Some(first))), None) = (&event, &stage) {
                    Box::pin(self.join(first)).await?;
                }
                self.take(&mut stage, event);
                next = self.events.try_recv().ok();
            }
            if let Some(stage) = stage.as_mut().filter(|_| !self.stop.is_cancelled()) {
                self.act(stage);
            }
            self.publish();
        }
        while !self.dispatcher.running.is_empty()
            && let Some(event) = self.events.recv().await
        {
            if let Event::Done(number, _) = event {
                self.dispatcher.running.remove(&number);
            }
        }
        self.share.leave().await;
        Ok(())
    }

    /// Replicas know each other by the project's name, so this waits for the first edition.
    async fn join(&mut self, first: &Edition) -> Result<()> {
        if let Some(namespace) = &self.options.replicas_namespace {
            let contexts = Contexts::load(self.options.settings.kubeconfig.as_deref())?;
            let cluster = Cluster::connect(contexts.home().await?).await?;
            let project = first.fleet.project.name.as_deref().unwrap_or_default();
            let (share, keeping) =
                Share::join(cluster, namespace, project, &self.options.actor).await?;
            spawn_local(Box::pin(keeping));
            self.share = share;
        }
        let (mut held, mailbox) = (self.share.held(), self.mailbox.clone());
        spawn_local(async move {
            while held.changed().await.is_ok() {
                mailbox.post(Event::Shared(held.borrow_and_update().clone()));
            }
        });
        Ok(())
    }

    fn take(&mut self, stage: &mut Option<Stage>, event: Event) {
        match (event, &mut *stage) {
            (Event::Looked(looked), _) => self.looked(stage, looked),
            (Event::Asked(request, reply), stage) => {
                self.answer(stage.as_ref(), request, reply);
            }

            (Event::Stirred(target, record), Some(stage)) => {
                if let Some(target) = stage.target(&target) {
                    stage.doubt_on(target, record.as_ref());
                }
            }
            (Event::Lost(name, error), Some(stage)) => {
                tracing::warn!(target = name, "cannot watch it: {}", error.summary());
                self.note_outage(&name);
                self.post_lookouts(stage);
                if let Some(target) = stage.target(&name) {
                    stage.lose(target, &error);
                }
            }
            (
                Event::Read {
                    number,
                    target,
                    releases,
                },
                Some(stage),
            ) if number == stage.number => {
                stage.reading.remove(&target);
                for release in releases {
                    stage.learn(release);
                }
            }

            (Event::Done(number, found), Some(stage)) => self.finish(stage, number, found),
            (Event::Leftovers(all), _) => self.board.leftovers = Arc::new(all),
            (Event::Shared(held), Some(stage)) => {
                tracing::info!(targets = held.len(), "serving");
                self.held = held;
                self.dispatcher.forget_tries();
                self.post_lookouts(stage);
                stage.stirred.extend(0..stage.obstacles.len());
            }
            (Event::Tick, Some(stage)) => {
                let overdue = self.overdue(stage);
                stage.stirred.extend(overdue);
                stage.doubt_those(Assessed::is_abandoned);
            }
            // It is about an edition that is gone.
            (Event::Read { .. }, _) | (_, None) => {}
        }
    }

    fn looked(&mut self, stage: &mut Option<Stage>, looked: Result<Option<Edition>, Trouble>) {
        let source = &mut self.board.source;
        let before = std::mem::replace(&mut source.trouble, looked.as_ref().err().cloned());
        source.checked = Some(Timestamp::now());
        match looked {
            Ok(Some(edition)) => {
                source.commit.clone_from(&edition.snapshot.commit);
                tracing::info!(
                    commit = source.commit.as_ref().map(|it| &it.id),
                    "the source has been read"
                );
                self.board.project = edition.fleet.project.name.clone().unwrap_or_default();
                self.board.counters.commits += 1;
                self.notifier.forget("");
                if stage
                    .as_ref()
                    .is_none_or(|it| it.edition.outline != edition.outline)
                {
                    self.may_have_leftovers = true;
                    // It may bring a pause or an approval, and names what is watched.
                    self.dispatcher.stop(|_| true);
                    self.dispatcher.forget_tries();
                    self.lookouts.dismiss();
                }
                let next = Stage::new(edition, self.options.only_target.as_deref(), stage.take());
                let project = next.project();
                self.share.want(
                    next.visible
                        .iter()
                        .map(|&at| project.targets[at].name.clone())
                        .collect(),
                );
                self.held.clone_from(&self.share.held().borrow());
                self.post_lookouts(stage.insert(next));
            }
            Ok(None) => {}
            Err(trouble) if before.as_ref() == Some(&trouble) => {}
            Err(Trouble { commit, problems }) => {
                self.board.counters.broken_commits += u64::from(commit.is_some());
                self.notifier.tell(News {
                    project: self.board.project.clone(),
                    app: String::new(),
                    version: None,
                    commit: commit.map(|it| it.id),
                    outcome: Outcome::Failed,
                    message: format!("the newest source is not used: {}", problems.join("; ")),
                });
            }
        }
        if let Some(stage) = stage {
            self.review(stage);
        }
    }

    /// Reads again what no watch tells of: a container's settings, an error that may have passed,
    /// the objects on other replicas' targets, and leftovers that a person has removed.
    fn review(&mut self, stage: &mut Stage) {
        let project = stage.project();
        let is_unwatched = |release: &Assessed| {
            let target = &project.targets[release.key.target];
            release.status.is_err()
                || matches!(target.access, Access::Hosts(_))
                || !self.held.contains(&target.name)
        };
        stage.doubt_those(is_unwatched);
        self.may_have_leftovers |= !self.board.leftovers.is_empty();
    }

    fn act(&mut self, stage: &mut Stage) {
        let apps = stage.judge();
        // No app stirs when the last one has left the project.
        let has_no_apps = stage.edition.fleet.project.apps.is_empty();
        if !apps.is_empty() || has_no_apps || !self.board.is_ready {
            self.dispatch(stage, &apps);
            self.describe(stage, &apps);
        }
        self.read(stage);
        if self.may_have_leftovers && self.board.is_ready && stage.reading.is_empty() {
            self.may_have_leftovers = false;
            let finding = stage
                .edition
                .fleet
                .leftovers(Vec::from_iter(stage.visible.clone()), &stage.releases);
            let (snapshot, mailbox) = (Rc::clone(&stage.edition.snapshot), self.mailbox.clone());
            spawn_local(Box::pin(async move {
                mailbox.post(Event::Leftovers(finding.await));
                drop(snapshot);
            }));
        }
    }

    fn publish(&self) {
        self.publisher.send_if_modified(|shown| {
            let is_new = !shown.is_same_as(&self.board);
            if is_new {
                *shown = Arc::new(self.board.clone());
            }
            is_new
        });
    }
}
